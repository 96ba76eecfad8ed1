"""Helpers for files: atomic writes, the filesystem's clock, and extended attributes."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..protocol.layout import STAT_CACHES

SAVED_XATTRS = ("user.", "security.capability", "system.posix_acl_")


def write_atomically(path: str, data: bytes, *, mode: int | None = None, temporary: str = "") -> None:
    """Write a temporary file, by default `path` + ".new", and rename it to `path`."""
    temporary = temporary or f"{path}.new"
    with open(temporary, "wb") as file:
        if mode is not None:
            os.fchmod(file.fileno(), mode)
        file.write(data)
    os.replace(temporary, path)


@contextmanager
def keeping_mtime(folder: str) -> Iterator[None]:
    """Put a folder's times back afterwards, so that a file which snapshots leave out does not change it."""
    before = os.stat(folder)
    try:
        yield
    finally:
        os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def filesystem_time() -> int:
    """Return the ctime that a change would get now, which lags the system's clock, or 0 on failure.

    It touches the folder of the stat caches, and creates that folder if it is missing.
    """
    try:
        os.makedirs(STAT_CACHES, 0o700, exist_ok=True)
        os.utime(STAT_CACHES)
        return os.stat(STAT_CACHES).st_ctime_ns
    except OSError:
        return 0


def read_xattrs(fd: int) -> dict[str, str] | None:
    """Return the extended attributes that snapshots save, with values in hex, or None if there are none."""
    try:
        names = sorted(name for name in os.listxattr(fd) if name.startswith(SAVED_XATTRS))
        return {name: os.getxattr(fd, name).hex() for name in names} or None
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENODATA, errno.ENOENT):
            raise
        return None
