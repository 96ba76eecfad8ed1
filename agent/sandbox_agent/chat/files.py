"""Reads a turn's files from its snapshots, so they are as they were then, and no sandbox is woken."""

import os
import posixpath
from collections.abc import AsyncGenerator
from typing import NamedTuple

from sandboxd import AsyncClient, AsyncSnapshot, Change, NotFoundError, PermissionDeniedError

from ..history import transcript
from ..history.database import Database
from ..history.log import load

MAX_LISTED, MAX_EXAMINED = 100, 20_000
GENERATED_FOLDERS = {".git", "node_modules", ".venv", "__pycache__", ".cache", ".npm"}


class TurnFiles(NamedTuple):
    before: str | None
    after: str
    home: str
    user: tuple[int, int]
    named: dict[str, str]
    """The path of each file that the answer names, by the text that names it."""

    @classmethod
    def load(cls, database: Database, id: str, number: int) -> "TurnFiles":
        """Return the files of a turn as its last run left them. Turns count from 0."""
        with database.transaction() as db:
            _, stored = load(db, id)
        current, before, found = -1, None, None
        for entry in stored.entries:
            if entry.kind == "turn":
                current, before = current + 1, entry.snapshot
            elif entry.kind == "end" and current == number and entry.snapshot:
                found = cls(before, entry.snapshot, entry.home, entry.user, entry.files)
        if not found:
            raise NotFoundError("snapshot_not_found", f"Turn {number} has no snapshot of its files.")
        return found

    async def read(self, client: AsyncClient, name: str) -> AsyncGenerator[bytes, None]:
        """Return a stream of a file that the answer names."""
        if name not in self.named:
            raise NotFoundError("file_not_found", f"That turn's answer names no file {name!r:.200}.")
        await self._check_readable(client.snapshot(self.after), self.named[name])
        return client.snapshot(self.after).stream_file(self.named[name])

    async def changes(self, client: AsyncClient) -> tuple[list[Change], bool]:
        """Return the first changes in the working directory, and whether there may be more."""
        listed, examined = list[Change](), 0
        if self.before and self.before != self.after:
            async for change in client.snapshot(self.after).diff(self.before, path=self.home):
                if (examined := examined + 1) > MAX_EXAMINED or len(listed) == MAX_LISTED:
                    return listed, True
                if change.type != "directory" and self._is_listed(change.path):
                    listed.append(change)
        return listed, False

    async def patch(self, client: AsyncClient, path: str) -> str | None:
        """Return the unified diff of a changed file, or None if the file is binary or too large."""
        if self.before and self._is_listed(path):
            async for change in client.snapshot(self.after).diff(self.before, path=path, patch=True):
                if change.path != path or change.type != "file":
                    return None
                for id, absent in ((self.before, "added"), (self.after, "deleted")):
                    if change.change != absent:
                        await self._check_readable(client.snapshot(id), path)
                return change.patch
        raise NotFoundError("file_not_found", f"That turn did not change {path!r:.200}.")

    async def _check_readable(self, snapshot: AsyncSnapshot, path: str) -> None:
        """Refuse a file that the agent's user could not read, since a snapshot is read as root."""
        (uid, gid), folder, names = self.user, "/", path.strip("/").split("/")
        for depth, name in enumerate(names if uid else (), 1):
            entry = await anext((each async for each in snapshot.tree(folder) if each.name == name), None)
            kind, bit = ("file", os.R_OK) if depth == len(names) else ("directory", os.X_OK)
            shift = 6 if entry and entry.uid == uid else 3 if entry and entry.gid == gid else 0
            if not (entry and entry.type == kind and int(entry.mode, 8) >> shift & bit):
                raise PermissionDeniedError("permission_denied", f"The agent's user may not read {path}.")
            folder = posixpath.join(folder, name)

    def _is_listed(self, path: str) -> bool:
        inside = self.home.rstrip("/") + "/"
        return (
            path == posixpath.normpath(path)
            and path.startswith(inside)
            and not path.startswith((f"{transcript.FOLDER}/", f"{transcript.OUTPUTS}/"))
            and GENERATED_FOLDERS.isdisjoint(path.removeprefix(inside).split("/"))
        )
