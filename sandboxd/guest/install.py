"""Copies the running Python and this package into the guest's volume. Runs in the default image."""

import compileall
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from .layout import PROGRAM

UNUSED = (
    "*.so config-* curses distutils email ensurepip http lib2to3 multiprocessing pydoc_data test unittest xml"
)
# Without _ssl and _hashlib, importing asyncio does not load OpenSSL into every container.
EXTENSIONS = ("_asyncio", "_contextvars", "_ctypes", "_json", "_queue", "_typing", "resource", "termios")


def main() -> None:
    root = Path(PROGRAM)
    if (root / "complete").exists():
        return
    source = Path(sysconfig.get_path("stdlib"))
    stdlib = root / "lib" / source.name
    shutil.copytree(source, stdlib, ignore=shutil.ignore_patterns(*UNUSED.split()), dirs_exist_ok=True)
    shutil.copytree(Path(__file__).parent, stdlib / "guest", dirs_exist_ok=True)
    (root / "bin").mkdir(exist_ok=True)
    binaries = [shutil.copy(sys.executable, root / "bin" / "sandboxd")]
    for name in EXTENSIONS:
        binaries += [shutil.copy(p, stdlib / "lib-dynload") for p in source.glob(f"lib-dynload/{name}.*")]

    needed = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", needed)):
        name = os.path.basename(library)
        shutil.copy(library, root / "lib" / ("ld.so" if name.startswith("ld") else name))
        if name.startswith("libc.so"):  # glibc loads this one late, when a thread exits
            shutil.copy(Path(library).with_name("libgcc_s.so.1"), root / "lib")

    compileall.compile_dir(stdlib, quiet=1)
    (root / "complete").touch()
