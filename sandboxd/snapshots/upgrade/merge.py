"""The state of one merge: its three sides, the result so far, and the conflicts."""

import time
from typing import Literal

from ...errors import ConflictError
from ...guest.protocol.changes import CHUNK
from ...models import Resolution
from ..browse import display_name, find, parents
from ..capture import Captured
from ..contents import file_bytes
from ..edit import Edits
from ..repository import Repository
from ..trees import Entry, Trees, write_content
from ..writer import Writer

Side = Literal["base", "user", "image", "result"]
SIDES: tuple[Side, Side, Side] = ("base", "user", "image")

MAX_TEXT = 32 << 20
MAX_PATH = 4096
MAX_SECONDS = 300  # a sandbox can fill its package database with anything, and collection waits for a merge


class Merge:
    """The result begins as the new image. Changes go to `edits`, and can be read back after `apply`."""

    def __init__(self, repository: Repository, base: str, user: str, image: str) -> None:
        self.trees, self.edits = Trees(repository), Edits()
        self.sides: dict[Side, str] = {"base": base, "user": user, "image": image, "result": image}
        self.conflicts: dict[str, Resolution] = {}
        self.added_or_removed: list[str] = []
        """The directories that the user added to or removed from a directory that the image also changed."""
        self._writer = Writer(repository)
        self._deadline = time.monotonic() + MAX_SECONDS

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            detail = (
                f"Merging the sandbox's files with the image took over {MAX_SECONDS} s, and was given up."
            )
            raise ConflictError("cannot_merge", detail)

    def find(self, side: Side, path: str, *, follow: bool = False) -> tuple[str, Entry | None]:
        """Resolve a path, which may come from a file of the sandbox. One that is too long is absent."""
        self.check_time()
        if len(path) > MAX_PATH:
            return path, None
        return find(self.trees, self.sides[side], "/", path, follow=follow)

    def names(self, side: Side, folder: str) -> list[str]:
        return list(self.trees.children(self.find(side, folder, follow=True)[1]))

    def text(self, side: Side, path: str) -> str:
        """Return a file's text, which is empty if there is no such file."""
        _, entry = self.find(side, path, follow=True)
        if not entry or not entry.is_file:
            return ""
        if entry.size > MAX_TEXT:
            detail = f"{display_name(path)} is too large to merge. It may have {MAX_TEXT >> 20} MiB."
            raise ConflictError("cannot_merge", detail)
        return b"".join(file_bytes(self.trees, entry)).decode(errors="surrogateescape")

    def write_text(self, path: str, text: str) -> None:
        """Replace the content of a file that the result has."""
        path, entry = self.find("result", path, follow=True)
        if not entry or not entry.is_file:
            return
        if text != self.text("result", path):
            data = text.encode(errors="surrogateescape")
            chunks = [(at, self._writer.add(data[at : at + CHUNK])) for at in range(0, len(data), CHUNK)]
            content = write_content(self._writer, len(data), chunks)
            self.edits.put(
                path, entry._replace(size=len(data), content=content, mtime_ns=time.time_ns(), link=None)
            )
        self.resolve(path, "merged")

    def take(self, side: Literal["user", "image"], path: str, *, whole_directory: bool = False) -> None:
        """Give the result what one side has at a path, or nothing. By default a directory is left alone."""
        path, entry = self.find(side, path)
        where, present = self.find("result", path)
        if not whole_directory and any(each and each.is_dir for each in (entry, present)):
            return
        if entry and present and entry.is_file and present.is_file and path.startswith("/etc/"):
            own = self.find("user", path)[1] or entry  # as dpkg does, keep who may read a configuration file
            entry = entry._replace(mode=own.mode if own.is_file else entry.mode, uid=own.uid, gid=own.gid)
        if entry != present and where == path:
            for parent in parents(path):
                if entry and not self.find("result", parent)[1] and (folder := self.find(side, parent)[1]):
                    self.edits.put(parent, folder._replace(content=None))
            self.set(path, entry)
        self.resolve(path, side)

    def set(self, path: str, entry: Entry | None) -> None:
        if entry:
            self.edits.put(path, entry)
        else:
            self.edits.remove(path)

    def resolve(self, path: str, resolution: Resolution) -> None:
        """If a path is in conflict, change how that was resolved."""
        if path in self.conflicts:
            self.conflicts[path] = resolution

    def apply(self) -> None:
        if self.edits.count:
            self.sides["result"], _ = self.edits.write(self.trees, self._writer, self.sides["result"])
            self._writer.flush()
            self.edits = Edits()

    def finish(self) -> Captured:
        self.apply()
        tree = self.sides["result"]
        return Captured(tree, self.trees.root(tree).size, self._writer.stored_bytes)
