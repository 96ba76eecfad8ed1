"""Small file operations."""

import errno
import os

from ..protocol.layout import STAT_CACHES

SAVED_XATTRS = ("user.", "security.capability", "system.posix_acl_")


def filesystem_time() -> int:
    """The present as the filesystem tells it, which lags the clock. Zero if it will not say."""
    try:
        os.makedirs(STAT_CACHES, 0o700, exist_ok=True)
        os.utime(STAT_CACHES)
        return os.stat(STAT_CACHES).st_ctime_ns
    except OSError:
        return 0


def read_xattrs(fd: int) -> dict[str, str] | None:
    try:
        names = sorted(name for name in os.listxattr(fd) if name.startswith(SAVED_XATTRS))
        return {name: os.getxattr(fd, name).hex() for name in names} or None
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENODATA, errno.ENOENT):
            raise
        return None
