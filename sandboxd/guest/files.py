"""The calls that read, write and delete one path, with the rights of the user who asks."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from .activity import Activity
from .changes import MAX_DEPTH
from .defaults import Defaults
from .uploading import BLOCK, Upload, check_regular
from .users import User, acting_as, file_identity
from .walking import remove_tree
from .wire import Channel, Json, Refusal
from .workers import Workers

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
    def __init__(self, defaults: Defaults, activity: Activity) -> None:
        self._activity = activity
        self._defaults = defaults
        self._workers = Workers(2)

    async def read(self, channel: Channel, request: Json) -> Json:
        with self._target("read", request) as (path, user), ExitStack() as stack:
            with acting_as(user):
                check_regular(os.stat(path))
                fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, fd)
            await channel.send(b"")
            while data := await self._workers.run(os.read, fd, BLOCK):
                await channel.send(data)
        return {}

    async def write(self, channel: Channel, request: Json) -> Json:
        """The old content stays until all of the new has arrived."""
        with self._target("write", request) as (path, user), closing(Upload(path, user)) as upload:
            await channel.send(b"")
            while (data := await channel.receive()) is not None:
                await self._workers.run(upload.add, data)
            async with self._activity.steady:
                return await upload.finish(request["mode"], self._workers)

    async def delete(self, channel: Channel, request: Json) -> Json:
        with self._target("delete", request) as (path, user):
            slash, path = path.endswith("/"), path.rstrip("/")
            if os.path.basename(path) in ("", ".", ".."):
                raise OSError(errno.EINVAL, "name the directory itself; the root cannot be deleted")
            async with self._activity.steady:
                with acting_as(user):
                    if not slash and not stat.S_ISDIR(os.lstat(path).st_mode):
                        os.unlink(path)
                        return {}
                    if not request["recursive"] or not stat.S_ISDIR(os.lstat(path).st_mode):
                        os.rmdir(path)
                        return {}
                await self._workers.run(_remove_as, user, path)
        return {}

    @contextmanager
    def _target(self, verb: str, request: Json) -> Iterator[tuple[str, User]]:
        user = self._defaults.find_user(request["user"])
        path = request["path"]
        path = os.path.join(self._defaults.directory(), user.home + path[1:] if path[:2] == "~/" else path)
        try:
            if path.count("/") >= MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"it is too long, with over {MAX_DEPTH} directories")
            yield path, user
        except OSError as error:
            code = CODES.get(error.errno or 0, "invalid_path")
            reason = (
                "a part of the path is not a directory" if error.errno == errno.EEXIST else error.strerror
            )
            advice = {
                "permission_denied": " Try it as root.",
                "directory_not_empty": " Ask for a recursive delete.",
            }
            shown = path if len(path) < 500 else f"{path[:200]}...{path[-200:]}"
            detail = f"Cannot {verb} {shown} as {user.name}: {reason}.{advice.get(code, '')}"
            raise Refusal(code, detail) from error


def _remove_as(user: User, path: str) -> None:
    with file_identity(user.uid, user.gid):
        parent = os.open(os.path.dirname(path), os.O_PATH)
        try:
            remove_tree(parent, os.path.basename(path))
        finally:
            os.close(parent)
