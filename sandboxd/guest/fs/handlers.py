"""The handlers for files, folders and archives. Each acts with the rights of the request's user."""

import asyncio
import errno
import json
import os
import signal
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress

from ..protocol.changes import MAX_DEPTH
from ..protocol.dirfd import remove_tree
from ..protocol.layout import command_line
from ..protocol.wire import Channel, Json, Refusal
from ..state.activity import Activity
from ..state.defaults import Defaults
from ..state.quota import DiskQuota
from ..system import pids
from ..system.concurrency import Workers
from ..system.pipes import Input, drain, read
from ..system.spawn import Child, Spawner
from ..system.users import User, acting_as, file_identity, name_of
from . import metadata
from .listings import Listings
from .upload import BLOCK, Upload, check_regular, make_folders
from .watch import Watch

CODES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "not_a_file",
    errno.ENXIO: "not_a_file",
    errno.ENOTEMPTY: "directory_not_empty",
    errno.EALREADY: "file_exists",  # raised by a move, to tell its EEXIST from that of making a directory
    errno.EBADMSG: "invalid_archive",
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
}
ADVICE = {errno.EACCES: " Try it as root.", errno.EPERM: " Try it as root."}
MAX_WATCHES = 64
ABANDONED_SECONDS = 600  # a watch that was not read for this long makes room for a new one


class Files:
    def __init__(
        self, defaults: Defaults, activity: Activity, workers: Workers, spawner: Spawner, disk: DiskQuota
    ) -> None:
        self._defaults, self._activity, self._workers = defaults, activity, workers
        self._spawner, self._disk = spawner, disk
        self._listings = Listings(workers)
        self._watches: dict[str, Watch] = {}

    async def read(self, channel: Channel, request: Json) -> Json:
        with self._file_call("read", request) as (path, user), ExitStack() as stack:
            with acting_as(user):
                check_regular(os.stat(path))
                fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, fd)
            await channel.send(b"")
            while data := await self._workers.run(os.read, fd, BLOCK):
                await channel.send(data)
        return {}

    async def write(self, channel: Channel, request: Json) -> Json:
        """Write the channel's messages to a file. The old content stays until all of the new has arrived."""
        with self._file_call("write", request) as (path, user), closing(Upload(path, user)) as upload:
            await channel.send(b"")
            while (data := await channel.receive()) is not None:
                if not await self._disk.has_room(len(data)):
                    raise _quota_error()
                await self._workers.run(upload.add, data)
            async with self._activity.file_lock:
                return await upload.finish(request["mode"], request.get("metadata"), self._workers)

    async def delete(self, channel: Channel, request: Json) -> Json:
        with self._file_call("delete", request) as (path, user):
            has_slash, path = path.endswith("/"), path.rstrip("/")
            if os.path.basename(path) in ("", ".", ".."):
                raise OSError(errno.EINVAL, "name the directory itself; the root cannot be deleted")
            async with self._activity.file_lock:
                with acting_as(user):
                    is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
                    is_recursive = is_folder and request["recursive"]
                    if not is_recursive:
                        remove = os.rmdir if has_slash or is_folder else os.unlink
                        remove(path)
                if is_recursive:
                    await self._workers.run(_remove_as, user, path)
        await self._disk.check()  # the sandbox may be within its limit again
        return {}

    async def stat(self, channel: Channel, request: Json) -> Json:
        with self._file_call("stat", request) as (path, user), acting_as(user):
            return _describe(path, os.stat(path, follow_symlinks=request["follow"]))

    async def list(self, channel: Channel, request: Json) -> Json:
        with self._file_call("list", request) as (path, user):
            with acting_as(user):
                fd = os.open(f"{path}/.", os.O_RDONLY | os.O_DIRECTORY)
            try:
                names, last = await self._listings.page(fd, request["after"], request["limit"])
                return {"items": await self._workers.run(_describe_all, fd, path, names), "last": last}
            finally:
                os.close(fd)

    async def make(self, channel: Channel, request: Json) -> Json:
        with self._file_call("make", request) as (path, user), acting_as(user):
            make_folders(path, user)
            if request["mode"] is not None:
                os.chmod(path, request["mode"])
            return _describe(path, os.stat(path))

    async def move(self, channel: Channel, request: Json) -> Json:
        """Rename a path, or copy and delete it where a rename is not possible.

        That is so across a volume's boundary, and for a directory of the image, which overlayfs will not
        rename.
        """
        with self._file_call("move", request) as (path, user):
            destination = self._resolve(request["to"], user).rstrip("/") or "/"
            with acting_as(user):
                is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
                if os.path.lexists(destination) and not request["replace"]:
                    raise OSError(errno.EALREADY, f"{destination[-300:]} exists. Ask to replace it")
                if is_folder and os.path.realpath(destination).startswith(os.path.realpath(path) + "/"):
                    raise OSError(errno.EINVAL, "a directory cannot go into itself")
                make_folders(os.path.dirname(destination), user)
                try:
                    os.rename(path, destination)
                    return _describe(destination, os.lstat(destination))
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
            async with self._run_archiver(user, "move", path, destination):
                pass
            return _describe(destination, os.lstat(destination))

    async def pack(self, channel: Channel, request: Json) -> Json:
        with self._file_call("read", request) as (path, user):
            async with self._run_archiver(user, "pack", path) as (child, _):
                while data := await read(child.outputs[0]):
                    await channel.send(data)
        return {}

    async def unpack(self, channel: Channel, request: Json) -> Json:
        with self._file_call("write", request) as (path, user):
            verb = "write" if request.get("as_writes") else "unpack"
            async with self._run_archiver(user, verb, path) as (child, stdin):
                self._disk.note_unpacker(child)
                await channel.send(b"")
                while not stdin.closed and (data := await channel.receive()) is not None:
                    if not await self._disk.has_room(len(data)):
                        raise _quota_error()
                    await stdin.write(data)
        return {}

    async def open_watch(self, channel: Channel, request: Json) -> Json:
        """Start watching a directory. A retry replaces the watch of its first attempt."""
        for key, other in [*self._watches.items()]:
            is_abandoned = len(self._watches) >= MAX_WATCHES and other.unread_for > ABANDONED_SECONDS
            if key == request["id"] or is_abandoned:
                self._watches.pop(key).close()
        if len(self._watches) >= MAX_WATCHES:
            raise Refusal("too_many_watches", f"The sandbox has {MAX_WATCHES} watches. Close one.")
        with self._file_call("watch", request) as (path, user):
            watch = self._watches[request["id"]] = Watch(
                path, user, request["recursive"], self._watched_folders
            )
            try:
                await watch.start()
            except BaseException:
                if self._watches.get(request["id"]) is watch:
                    del self._watches[request["id"]]
                raise
        return {}

    async def read_watch(self, channel: Channel, request: Json) -> Json:
        """Return a watch's next changes. A reader that waits for them also waits out a pause.

        Refusing that reader would make the daemon wake the sandbox.
        """
        if request["wait"]:
            await self._activity.wait_until_running()
            if self._activity.sealed:
                raise Refusal("interrupted", "The watch ended because the sandbox was stopped.")
        async with self._activity.track_call():
            return await self._get_watch(request["id"]).read(request["after"], request["wait"])

    async def close_watch(self, channel: Channel, request: Json) -> Json:
        self._get_watch(request["id"]).close()
        del self._watches[request["id"]]
        return {}

    def _watched_folders(self) -> int:
        return sum(watch.folders for watch in self._watches.values())

    def _get_watch(self, watch_id: str) -> Watch:
        if watch_id not in self._watches:
            raise Refusal("watch_not_found", "There is no such watch. Watches end when the sandbox stops.")
        return self._watches[watch_id]

    @contextmanager
    def _file_call(self, verb: str, request: Json) -> Iterator[tuple[str, User]]:
        """Yield the request's absolute path and its user, and turn an OSError in the block into a Refusal.

        A `+` before the user asks for root's rights.
        """
        spec, path = request["user"] or "", request["path"]
        user = self._defaults.find_user(spec.removeprefix("+"))
        user = user.with_roots_rights() if spec.startswith("+") else user
        try:
            path = self._resolve(path, user)
            yield path, user
        except OSError as error:
            number, reason = error.errno or 0, error.strerror
            if number == errno.EEXIST:  # from making a directory where a file is
                reason = "a part of the path is not a directory"
                if not (verb == "make" and error.filename == path):
                    number = errno.ENOTDIR
            if isinstance(error.filename, str) and error.filename.startswith(path.rstrip("/") + "/"):
                path = os.path.normpath(error.filename)  # name the entry inside the folder that failed
            advice = " Ask for a recursive delete." if (verb, number) == ("delete", errno.ENOTEMPTY) else ""
            shown = path if len(path) < 500 else f"{path[:200]}...{path[-200:]}"
            detail = f"Cannot {verb} {shown} as {user.name}: {reason}.{ADVICE.get(number, advice)}"
            name = errno.errorcode.get(errno.EEXIST if number == errno.EALREADY else number)
            raise Refusal(CODES.get(number, "invalid_path"), detail, name) from error

    def _resolve(self, path: str, user: User) -> str:
        """Expand `~/`, and make a relative path absolute from the default directory."""
        path = os.path.join(self._defaults.directory(), user.expand_home(path))
        if path.count("/") >= MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"it is too long, with over {MAX_DEPTH} directories")
        return path

    @asynccontextmanager
    async def _run_archiver(self, user: User, *arguments: str) -> AsyncIterator[tuple[Child, Input]]:
        """Run `tools.archiver` as the user during the block, then wait for it and raise its error.

        It is a process, so that a stalled transfer occupies none of the guest's few threads.
        """
        await self._activity.wait_until_thawed()
        child = self._spawner.spawn([*command_line("tools.archiver"), *arguments], user, "/", {})
        self._disk.watch()
        stderr, stdin = bytearray(), Input(child.stdin, b"", keep_open=True)
        stderr_reader = asyncio.create_task(drain(child.outputs[1], stderr.extend))
        try:
            yield child, stdin
            stdin.end()
            await asyncio.shield(asyncio.gather(stderr_reader, child.exit_code))
        finally:
            if not child.exit_code.done():
                pids.send_to(child.pid, signal.SIGTERM)
            stdin.close()
            os.close(child.outputs[0])
        if code := child.exit_code.result():
            with suppress(ValueError, TypeError):
                raise OSError(*json.loads(stderr))
            if code == 128 + signal.SIGXFSZ or await self._disk.check():
                raise _quota_error()
            reason = stderr[-300:].decode(errors="replace") or f"it was cut off (code {code})"
            raise OSError(errno.EIO, reason)


def _describe_all(fd: int, folder: str, names: list[str]) -> list[Json]:
    items = []
    for name in names:
        with suppress(FileNotFoundError):
            items.append(_describe(os.path.join(folder, name), os.lstat(name, dir_fd=fd)))
    return items


def _describe(path: str, status: os.stat_result) -> Json:
    facts: Json = {"mode": status.st_mode, "uid": status.st_uid, "gid": status.st_gid, "target": None}
    facts |= {"owner": name_of("/etc/passwd", status.st_uid), "group": name_of("/etc/group", status.st_gid)}
    if stat.S_ISLNK(status.st_mode):
        facts["target"] = os.readlink(path)
        with suppress(OSError):
            facts["target_mode"] = os.stat(path).st_mode
    elif stat.S_ISREG(status.st_mode):
        facts["metadata"] = metadata.read(path)
    return facts | {"path": path, "size": status.st_size, "mtime": status.st_mtime}


def _quota_error() -> OSError:
    return OSError(errno.EDQUOT, "the sandbox would be over its `disk_mb`. Delete files, or raise that")


def _remove_as(user: User, path: str) -> None:
    with file_identity(user.uid, user.gid):
        parent = os.open(os.path.dirname(path), os.O_PATH)
        try:
            remove_tree(parent, os.path.basename(path))
        finally:
            os.close(parent)
