"""The system calls and events of inotify."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .users import User, libc, spawning_as

MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, OVERFLOW, IGNORED = 0x400, 0x800, 0x4000, 0x8000
ONLYDIR, DONT_FOLLOW, EXCL_UNLINK, ISDIR, ONESHOT = 0x1000000, 0x2000000, 0x4000000, 0x40000000, 0x80000000
HEADER = struct.Struct("iIII")  # watch, mask, cookie, and the length of the name that follows
MEMORY_PER_WATCH = 32 << 10  # a watch pins about 2 KB of the sandbox's memory, so all take a 16th at most
PRIVATE_UIDS = (range(1 << 30, 1 << 31), range(61_000, 65_000))  # a rootless engine maps only the second


class Event(NamedTuple):
    watch: int
    mask: int
    cookie: int
    """Equal for the two halves of a rename."""
    name: bytes


def open_instance() -> int:
    """Open an inotify instance under a uid of its own, or return -1.

    The kernel limits the watches of each uid on the whole machine. Under root's uid, a few large sandboxes
    would leave none for the host's programs, or for each other.
    """
    for uids in PRIVATE_UIDS:
        uid = uids[int.from_bytes(os.urandom(4)) % len(uids)]
        with suppress(OSError), spawning_as(User("watcher", uid, 0, os.getgroups(), "/")):
            return int(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
    return -1


def read_events(fd: int) -> Iterator[Event]:
    """Yield one batch of events. Raises BlockingIOError if there is none."""
    data, position = os.read(fd, 1 << 16), 0
    while position < len(data):
        watch, mask, cookie, length = HEADER.unpack_from(data, position)
        position += HEADER.size + length
        yield Event(watch, mask, cookie, data[position - length : position].rstrip(b"\0"))
