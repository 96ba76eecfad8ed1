"""The calls that read, write and delete one path, with the rights of the user who asks."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .defaults import Defaults
from .layout import LOCAL, UPLOAD_PREFIX
from .users import User, acting_as, file_identity
from .walking import remove_tree
from .wire import Channel, Json, Refusal
from .workers import Workers

BLOCK = 512 << 10
CODES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "not_a_file",
    errno.ENXIO: "not_a_file",
    errno.ENOTEMPTY: "directory_not_empty",
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
}


class Files:
    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._workers = Workers(2)

    async def read(self, channel: Channel, request: Json) -> Json:
        with self._target("read", request) as (path, user), ExitStack() as stack:
            with acting_as(user):
                fd = _open_regular(path, os.O_RDONLY, stack)
            await channel.send(b"")
            while data := await self._workers.run(os.read, fd, BLOCK):
                await channel.send(data)
        return {}

    async def write(self, channel: Channel, request: Json) -> Json:
        """The old content stays until all of the new has arrived."""
        with self._target("write", request) as (path, user), ExitStack() as stack:
            if path.endswith("/"):
                raise IsADirectoryError(errno.EISDIR, "a path that ends in / names a directory")
            with acting_as(user):
                path = os.path.realpath(path)
                old = _open_regular(path, os.O_WRONLY, stack) if os.path.exists(path) else None
                replace = old is None or _is_replaceable(path, os.fstat(old), user)
                if replace:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    draft, fd = _draft(os.path.dirname(path), stack)
            if not replace:
                os.makedirs(LOCAL, 0o700, exist_ok=True)
                draft, fd = _draft(LOCAL, stack)

            await channel.send(b"")
            size = 0
            while (data := await channel.receive()) is not None:
                await self._workers.run(_write_all, fd, data)
                size += len(data)

            mode = request["mode"]
            if old is not None and not replace:
                await self._workers.run(_copy, fd, old)
                fd = old
            elif old is not None:
                status = os.fstat(old)
                os.fchown(fd, status.st_uid, status.st_gid)
                mode = stat.S_IMODE(status.st_mode) if mode is None else mode
            with acting_as(user):
                if mode is not None:
                    os.fchmod(fd, mode)
                if replace:
                    os.rename(draft, path)
            return {"path": path, "size": size, "mode": stat.S_IMODE(os.fstat(fd).st_mode)}

    async def delete(self, channel: Channel, request: Json) -> Json:
        with self._target("delete", request) as (path, user):
            path = path.rstrip("/")
            if os.path.basename(path) in ("", ".", ".."):
                raise OSError(errno.EINVAL, "name the directory itself; the root cannot be deleted")
            with acting_as(user):
                if not stat.S_ISDIR(os.lstat(path).st_mode):
                    os.unlink(path)
                    return {}
                if not request["recursive"]:
                    os.rmdir(path)
                    return {}
            await self._workers.run(_remove_as, user, path)
        return {}

    @contextmanager
    def _target(self, verb: str, request: Json) -> Iterator[tuple[str, User]]:
        user = self._defaults.find_user(request["user"])
        path = os.path.join(self._defaults.directory(), request["path"])
        try:
            yield path, user
        except OSError as error:
            code = CODES.get(error.errno or 0, "invalid_path")
            reason = (
                "a part of the path is not a directory" if error.errno == errno.EEXIST else error.strerror
            )
            advice = {"permission_denied": " Try user=root.", "directory_not_empty": " Try recursive=true."}
            shown = path if len(path) < 500 else f"{path[:200]}...{path[-200:]}"
            detail = f"Cannot {verb} {shown} as {user.name}: {reason}.{advice.get(code, '')}"
            raise Refusal(code, detail) from error


def _open_regular(path: str, flags: int, stack: ExitStack) -> int:
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        kind = "a directory" if stat.S_ISDIR(mode) else "a FIFO" if stat.S_ISFIFO(mode) else "a special file"
        raise OSError(errno.EISDIR, f"it is {kind}, not a regular file")
    fd = os.open(path, flags | os.O_NONBLOCK)
    stack.callback(os.close, fd)
    return fd


def _is_replaceable(path: str, status: os.stat_result, user: User) -> bool:
    """A rename is atomic, but breaks hard links, fails on a mount and needs rights on the folder."""
    folder = os.stat(os.path.dirname(path))
    owned = user.uid == 0 or (
        status.st_uid == folder.st_uid == user.uid and bool(folder.st_mode & stat.S_IWUSR)
    )
    return owned and status.st_nlink == 1 and status.st_dev == folder.st_dev


def _draft(folder: str, stack: ExitStack) -> tuple[str, int]:
    path = os.path.join(folder, UPLOAD_PREFIX + os.urandom(8).hex())
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)

    def discard() -> None:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(path)

    stack.callback(discard)
    return path, fd


def _write_all(fd: int, data: bytes) -> None:
    with open(fd, "wb", closefd=False) as file:
        file.write(data)


def _copy(source: int, target: int) -> None:
    offset = 0
    while data := os.pread(source, BLOCK, offset):
        _write_all(target, data)
        offset += len(data)
    os.ftruncate(target, offset)


def _remove_as(user: User, path: str) -> None:
    with file_identity(user.uid, user.gid):
        parent = os.open(os.path.dirname(path), os.O_PATH)
        try:
            remove_tree(parent, os.path.basename(path))
        finally:
            os.close(parent)
