"""Looks up the sandbox's users, and acts with their rights.

It parses /etc/passwd and /etc/group itself, since the C library's lookups would load the image's code.
"""

import ctypes
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..protocol.wire import Refusal

# System call numbers. The C library's wrappers change every thread, but the raw calls change only the caller.
SETRESUID_SETRESGID = {"x86_64": (117, 119), "aarch64": (147, 149)}
COLUMNS = {"/etc/passwd": 6, "/etc/group": 4}  # that a valid row has at least

libc = ctypes.CDLL(None, use_errno=True)
_table_cache: dict[str, tuple[tuple[int, int], list[list[str]]]] = {}


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str
    creates_for: tuple[int, int] | None = None
    """The uid and gid that new files get, if root acts for another user."""

    def with_roots_rights(self) -> "User":
        return User("root", 0, 0, [0], self.home, (self.uid, self.gid))

    def expand_home(self, path: str) -> str:
        return self.home + path[1:] if path.startswith("~/") else path


def find_user(spec: str) -> User:
    """Look up a user given as in Docker: a name or number, optionally followed by `:group`."""
    user_part, _, group = spec.partition(":")
    user_part = user_part or "root"
    groups = _read_table("/etc/group")
    account = next((row for row in _read_table("/etc/passwd") if user_part in (row[0], row[2])), None)
    if account and account[3].isdecimal():
        name, uid, gid, home = account[0], int(account[2]), int(account[3]), account[5]
    elif user_part == "root" or _is_id(user_part):
        name, gid, home = user_part, 0, "/"
        uid = 0 if name == "root" else int(name)
    else:
        raise Refusal("unknown_user", f"There is no user {user_part!r} in the sandbox's /etc/passwd.")
    if not group:
        supplementary = {int(row[2]) for row in groups if name in row[3].split(",")}
        return User(name, uid, gid, sorted({gid} | supplementary), home)
    number = next((row[2] for row in groups if row[0] == group), group)
    if not _is_id(number):
        raise Refusal("unknown_user", f"There is no group {group!r} in the sandbox's /etc/group.")
    return User(name, uid, int(number), [int(number)], home)


def name_of(table: str, number: int) -> str | None:
    """Return the name of a uid in /etc/passwd, or of a gid in /etc/group."""
    digits = str(number)
    return next((row[0][:64] for row in _read_table(table) if row[2] == digits), None)


@contextmanager
def file_identity(uid: int, gid: int) -> Iterator[None]:
    """Make the kernel check this thread's file access against another uid and gid."""
    libc.setfsgid(gid)
    libc.setfsuid(uid)
    try:
        yield
    finally:
        libc.setfsuid(0)
        libc.setfsgid(0)


@contextmanager
def acting_as(user: User) -> Iterator[None]:
    """Access files as `user`, with that user's groups.

    Groups belong to the whole process, so use this only on the event loop, with no await inside.
    """
    _join_groups(user)
    with file_identity(user.uid, user.gid):
        yield


@contextmanager
def spawning_as(user: User) -> Iterator[dict[str, Any]]:
    """Yield the arguments that make Popen start a process as `user`. The rule of `acting_as` applies.

    Asked to change user, Popen copies the whole guest with fork, which takes milliseconds. So this one thread
    becomes the user, and Popen can use vfork. The child's exec drops the saved id that lets the thread become
    root again.
    """
    if not (calls := SETRESUID_SETRESGID.get(os.uname().machine)):
        yield {"user": user.uid, "group": user.gid, "extra_groups": user.groups}
        return
    setresuid, setresgid = calls
    _join_groups(user)
    try:
        if libc.syscall(setresgid, user.gid, user.gid, 0) or libc.syscall(setresuid, user.uid, user.uid, 0):
            raise PermissionError(errno.EPERM, f"cannot become the user {user.name}")
        yield {}
    finally:
        for call in calls:
            libc.syscall(call, 0, 0, 0)


def _join_groups(user: User) -> None:
    if os.getgroups() != user.groups:
        os.setgroups(user.groups)


def _is_id(text: str) -> bool:
    return text.isdecimal() and int(text) < 2**31


def _read_table(path: str) -> list[list[str]]:
    """Return the valid rows of a colon-separated file, cached until the file changes."""
    try:
        status = os.stat(path)
        version = (status.st_ctime_ns, status.st_size)
        if path not in _table_cache or _table_cache[path][0] != version:
            with open(path, errors="surrogateescape") as file:
                rows = [line.split(":") for line in file.read(status.st_size).splitlines()]
            valid = [row for row in rows if len(row) >= COLUMNS[path] and row[2].isdecimal()]
            _table_cache[path] = version, valid
    except OSError:
        return []
    return _table_cache[path][1]
