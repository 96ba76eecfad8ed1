"""Makes the sandbox's programs trust the daemon's and the operator's certificate authorities.

The authorities are added to the system's bundle as a marked block. Everywhere else the guest only adds a
symbolic link into a folder of its own. Snapshots leave out both the block and the links.
"""

import asyncio
import binascii
import glob
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress

from ..protocol.layout import LOCAL
from ..protocol.proxy_env import APT_CONFIG, BUNDLE
from ..system import pids
from ..system.files import keeping_mtime, write_atomically
from . import certificates

FOLDER = f"{LOCAL}/trust"
AUTHORITIES, CHROMIUM_POLICY = f"{FOLDER}/authorities.pem", f"{FOLDER}/chromium.json"
BEGIN, END = b"\n# Added by sandboxd, and not saved in snapshots:\n", b"# End of what sandboxd added.\n"
BLOCK = re.compile(re.escape(BEGIN) + rb"[\sA-Za-z0-9+/=-]*" + re.escape(END))
MAX_STORE = 16 << 20

SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
HASHED_FOLDER = "/etc/ssl/certs"
JAVA_HOMES = ("/usr/lib*/jvm/*", "/opt/*", "/opt/java/*", "/usr/java/*", "/usr/local/*")
SDKMAN_HOMES = ("/root/.sdkman/candidates/java/*", "/home/*/.sdkman/candidates/java/*")
CHROMIUM_FOLDERS = (
    "/etc/chromium",
    "/etc/chromium-browser",
    "/etc/opt/chrome",
    "/etc/opt/chrome_for_testing",
)

SEARCH_SECONDS = 1  # between searches for newly installed programs
WATCH_SECONDS = 300  # after a lookup, which may begin the download of such a program


class Trust:
    def __init__(self) -> None:
        self._authorities = b""
        self._java_home = ""
        self._stores: list[str] = []
        self._versions: dict[str, object] = {}
        self._searched_at = self._watch_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def configure(self, authorities: str, java_home: str, *, files_unchanged: bool = False) -> None:
        """Trust these authorities, given in PEM, in place of any that were added before.

        With `files_unchanged`, as in a warm container, the last search for stores still holds.
        """
        still_holds = files_unchanged and self._searched_at and java_home == self._java_home
        self._java_home, self._searched_at = java_home, time.monotonic() if still_holds else 0
        if authorities.encode() != self._authorities or not authorities:
            self._authorities, self._versions = authorities.encode(), {}
            if not authorities and os.path.exists(FOLDER):
                self._withdraw()
        self.refresh()

    def refresh(self) -> None:
        """Add the authorities to each store that is new, or that has changed."""
        if not self._authorities:
            return
        if time.monotonic() > self._searched_at + SEARCH_SECONDS:
            self._stores, self._searched_at = _find_stores(self._java_home), time.monotonic()
        if _version(AUTHORITIES) != self._versions.get(AUTHORITIES, ()):
            self._versions = {}
        for store in (AUTHORITIES, *self._stores):
            if _version(store) != self._versions.get(store, ()):
                with suppress(OSError, ValueError):  # for example a full disk, so the next refresh retries
                    self._add_to(store)
                    self._versions[store] = _version(store)

    def watch(self) -> None:
        """Refresh now, and then regularly while processes run, since they may be installing software."""
        self._watch_until = time.monotonic() + WATCH_SECONDS
        self.refresh()
        if self._authorities and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(SEARCH_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        if time.monotonic() < self._watch_until and any(p.state != "T" for p in pids.user_processes()):
            self.refresh()
            self._timer = asyncio.get_running_loop().call_later(SEARCH_SECONDS, self._tick)

    def _add_to(self, store: str) -> None:
        added = certificates.from_pem(self._authorities)
        if store == AUTHORITIES:
            self._write_own_files(added)
        elif store == HASHED_FOLDER:
            for name in set(map(certificates.subject_hash, added)):
                paths = (f"{store}/{name}.{number}" for number in itertools.count())
                _link(
                    next(path for path in paths if is_added_link(path) or not os.path.lexists(path)),
                    AUTHORITIES,
                )
        elif store in CHROMIUM_FOLDERS:
            os.makedirs(f"{store}/policies/managed", exist_ok=True)
            _link(f"{store}/policies/managed/00-sandboxd.json", CHROMIUM_POLICY)
        elif store.endswith("/cacerts"):  # Java prefers a `jssecacerts` beside it
            if trusted := certificates.from_keystore(_read(store)):  # or ours would hide an encrypted list
                keystore = f"{FOLDER}/java-{binascii.crc32(os.fsencode(store)):x}"
                write_atomically(keystore, certificates.to_keystore(trusted + added), mode=0o644)
                _link(f"{os.path.dirname(store)}/jssecacerts", keystore)
        else:
            self._write_bundle()
            _replace_block(store, BEGIN + self._authorities + END)

    def _write_own_files(self, added: list[bytes]) -> None:
        os.makedirs(FOLDER, exist_ok=True)
        policy = {"CACertificates": [binascii.b2a_base64(der, newline=False).decode() for der in added]}
        write_atomically(CHROMIUM_POLICY, json.dumps(policy).encode(), mode=0o644)
        write_atomically(APT_CONFIG, f'Acquire::https::CaInfo "{BUNDLE}";\n'.encode(), mode=0o644)
        self._write_bundle()
        write_atomically(AUTHORITIES, self._authorities, mode=0o644)

    def _write_bundle(self) -> None:
        """Write the bundle that variables name, for programs that bring a list of their own."""
        system = without_block(_read(next(filter(os.path.isfile, SYSTEM_BUNDLES), os.devnull)))
        write_atomically(BUNDLE, system + b"\n" + self._authorities, mode=0o644)

    def _withdraw(self) -> None:
        with suppress(OSError):
            for bundle in system_bundles():
                _replace_block(bundle, b"")
            for store in _find_stores(self._java_home):
                for pattern in (
                    f"{store}/*",
                    f"{store}/policies/managed/*",
                    f"{os.path.dirname(store)}/jsse*",
                ):
                    for path in filter(is_added_link, glob.glob(pattern)):
                        with keeping_mtime(os.path.dirname(path)):
                            os.unlink(path)
            shutil.rmtree(FOLDER)


def system_bundles() -> set[str]:
    """Return the real paths of the bundles that may have the block."""
    return {os.path.realpath(path) for path in SYSTEM_BUNDLES if os.path.isfile(path)}


def without_block(bundle: bytes) -> bytes:
    return BLOCK.sub(b"", bundle)


def is_added_link(path: str, dir_fd: int | None = None) -> bool:
    try:
        return os.readlink(path, dir_fd=dir_fd).startswith(f"{FOLDER}/")
    except OSError:
        return False


def _find_stores(java_home: str) -> list[str]:
    folders = filter(os.path.isdir, (HASHED_FOLDER, *CHROMIUM_FOLDERS))
    return [*system_bundles(), *folders, *_java_stores(java_home)]


def _java_stores(java_home: str) -> Iterator[str]:
    homes = {home for pattern in JAVA_HOMES + SDKMAN_HOMES for home in glob.glob(pattern)} | {java_home}
    paths = (f"{home}/{folder}/security/cacerts" for home in homes for folder in ("lib", "jre/lib"))
    found = {os.path.realpath(os.path.dirname(path)) for path in paths if os.path.isfile(path)}
    return (f"{folder}/cacerts" for folder in found)


def _version(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(MAX_STORE) or b""


def _link(path: str, target: str) -> None:
    """Add a symbolic link, unless the path is taken."""
    if not os.path.lexists(path):
        with keeping_mtime(os.path.dirname(path)):
            os.symlink(target, path)


def _replace_block(bundle: str, block: bytes) -> None:
    """Put this block at a bundle's end, in place of any other. The mtime stays, for snapshots' sake."""
    with open(bundle, "r+b", buffering=0) as file:
        before = os.fstat(fd := file.fileno())
        old = os.pread(fd, MAX_STORE, 0)
        own = without_block(old)
        if own + block == old or len(old + block) >= MAX_STORE:
            return
        if pids.is_being_written(before) or os.fstat(fd).st_ctime_ns != before.st_ctime_ns:
            raise BlockingIOError("another program is writing it")
        start, kept = old.find(BEGIN) if own != old else len(old), len(own)
        try:
            if os.pwrite(fd, own[start:] + block, start) == len(own + block) - start:
                kept += len(block)
        finally:
            os.ftruncate(fd, kept)  # a part of a block, as a full disk leaves, would make the bundle invalid
            os.utime(fd, ns=(before.st_atime_ns, before.st_mtime_ns))
