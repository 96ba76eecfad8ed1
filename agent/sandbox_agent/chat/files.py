"""Reads a turn's files from its snapshots, so they are as they were then, and no sandbox is woken."""

import posixpath
from collections.abc import AsyncGenerator
from typing import NamedTuple

from sandboxd import AsyncClient, Change, NotFoundError

from ..history import transcript
from ..history.database import Database
from ..history.log import load

MAX_LISTED, MAX_EXAMINED = 100, 20_000
GENERATED_FOLDERS = {".git", "node_modules", ".venv", "__pycache__", ".cache", ".npm"}


class TurnFiles(NamedTuple):
    before: str | None
    after: str
    home: str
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
                found = cls(before, entry.snapshot, entry.home, entry.files)
        if not found:
            raise NotFoundError("snapshot_not_found", f"Turn {number} has no snapshot of its files.")
        return found

    def read(self, client: AsyncClient, name: str) -> AsyncGenerator[bytes, None]:
        """Stream a file that the answer names. Other files may be ones that the agent's user cannot read."""
        if name not in self.named:
            raise NotFoundError("file_not_found", f"That turn's answer names no file {name!r:.200}.")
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
                return change.patch if change.path == path else None
        raise NotFoundError("file_not_found", f"That turn did not change {path!r:.200}.")

    def _is_listed(self, path: str) -> bool:
        inside = self.home.rstrip("/") + "/"
        return (
            path == posixpath.normpath(path)
            and path.startswith(inside)
            and not path.startswith((f"{transcript.FOLDER}/", f"{transcript.OUTPUTS}/"))
            and GENERATED_FOLDERS.isdisjoint(path.removeprefix(inside).split("/"))
        )
