"""The calls that read, write and delete one path, with the rights of the user who asks."""

import errno
import os
import stat
from contextlib import ExitStack, closing

from ..protocol.dirfd import remove_tree
from ..protocol.wire import Channel, Json
from ..state.activity import Activity
from ..state.defaults import Defaults
from ..state.quota import Disk
from ..system.users import User, acting_as, file_identity
from ..system.workers import Workers
from .paths import over_limit, target
from .upload import BLOCK, Upload, check_regular


class Files:
    def __init__(self, defaults: Defaults, activity: Activity, workers: Workers, disk: Disk) -> None:
        self._defaults, self._activity, self._workers, self._disk = defaults, activity, workers, disk

    async def read(self, channel: Channel, request: Json) -> Json:
        with target(self._defaults, "read", request) as (path, user), ExitStack() as stack:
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
        with target(self._defaults, "write", request) as (path, user), closing(Upload(path, user)) as upload:
            await channel.send(b"")
            while (data := await channel.receive()) is not None:
                if not await self._disk.has_room(len(data)):
                    raise over_limit()
                await self._workers.run(upload.add, data)
            async with self._activity.steady:
                return await upload.finish(request["mode"], self._workers)

    async def delete(self, channel: Channel, request: Json) -> Json:
        with target(self._defaults, "delete", request) as (path, user):
            slash, path = path.endswith("/"), path.rstrip("/")
            if os.path.basename(path) in ("", ".", ".."):
                raise OSError(errno.EINVAL, "name the directory itself; the root cannot be deleted")
            async with self._activity.steady:
                with acting_as(user):
                    is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
                    if not (is_folder and request["recursive"]):
                        (os.rmdir if slash or is_folder else os.unlink)(path)
                if is_folder and request["recursive"]:
                    await self._workers.run(_remove_as, user, path)
        await self._disk.check()  # it may be within its limit again
        return {}


def _remove_as(user: User, path: str) -> None:
    with file_identity(user.uid, user.gid):
        parent = os.open(os.path.dirname(path), os.O_PATH)
        try:
            remove_tree(parent, os.path.basename(path))
        finally:
            os.close(parent)
