"""Copies the running Python and this package into the guest's volume. Runs in the default image."""

import os
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import cache_from_source
from pathlib import Path

from ..protocol.layout import PROGRAM, XXHASH

UNUSED = {"__pycache__", "curses", "distutils", "email", "ensurepip", "http", "lib2to3", "multiprocessing"}
UNUSED |= {"pydoc_data", "test", "unittest", "xml"}
# Without _ssl and _hashlib, importing asyncio does not load OpenSSL into every container.
EXTENSIONS = ("_asyncio", "_contextvars", "_ctypes", "_json", "_queue", "_typing", "resource", "termios")
# glibc loads the first when a thread exits. The second is in every base image, because apt needs it.
LOADED_LATE = ("libgcc_s.so.1", XXHASH)


def main() -> None:
    root = Path(PROGRAM)
    if (root / "complete").exists():
        return
    source = Path(sysconfig.get_path("stdlib"))
    stdlib = root / "lib" / source.name
    _copy_compiled(source, stdlib)
    _copy_compiled(Path(__file__).parents[1], stdlib / "guest")
    for folder in (root / "bin", stdlib / "lib-dynload"):
        folder.mkdir(exist_ok=True)
    binaries = [shutil.copy(sys.executable, root / "bin" / "sandboxd")]
    for name in EXTENSIONS:
        binaries += [shutil.copy(p, stdlib / "lib-dynload") for p in source.glob(f"lib-dynload/{name}.*")]

    needed = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", needed)):
        name = os.path.basename(library)
        shutil.copy(library, root / "lib" / ("ld.so" if name.startswith("ld") else name))
        if name.startswith("libc.so"):
            for late in LOADED_LATE:
                shutil.copy(Path(library).with_name(late), root / "lib")
    os.sync()  # so that no power cut leaves the marker without the files
    (root / "complete").touch()


def _copy_compiled(source: Path, target: Path) -> None:
    """Copy a package as bytecode only, since every pod copies the whole installation again."""
    for name in os.listdir(source):
        if name.endswith(".py"):
            if not os.path.exists(compiled := cache_from_source(source / name)):
                py_compile.compile(str(source / name), doraise=True)
            target.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(compiled, target / f"{name}c")
        elif name.isidentifier() and name not in UNUSED and (source / name).is_dir():
            _copy_compiled(source / name, target / name)
