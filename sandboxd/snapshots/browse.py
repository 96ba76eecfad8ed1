"""Looks up, lists and compares the files in snapshots, without a container."""

import posixpath
import stat
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import accumulate

from ..db.tables import SnapshotRow
from ..errors import InvalidRequestError, NotFoundError
from ..guest.protocol.layout import HOME
from ..models import Change, ChangeKind, EntryType, PathVersion, TreeEntry
from .difference import Difference, differences
from .repository import DamageError
from .trees import Entry, Trees

MAX_LINKS = 40
EARLIEST, LATEST = -(2**35), datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # within what datetime can hold
KINDS: dict[int, EntryType] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
}


def find(trees: Trees, tree: str, cwd: str, path: str, *, follow: bool) -> tuple[str, Entry | None]:
    """Resolve `path` in a tree as the sandbox would. Return the resolved path, and its entry or None.

    `follow` says whether to follow a symbolic link at the end of the path. The root's path is "".
    """
    todo = posixpath.join(cwd, path).split("/")[::-1]
    walked: list[tuple[str, Entry | None]] = [("", trees.root(tree))]
    links = 0
    while todo:
        if (name := todo.pop()) == "..":
            if len(walked) > 1:
                walked.pop()
        elif name not in ("", "."):
            entry = trees.child(walked[-1][1], name)
            if entry and (target := entry.attributes.target) and (todo or follow):
                if (links := links + 1) > MAX_LINKS:
                    detail = f"{path} leads through too many symbolic links."
                    raise InvalidRequestError("invalid_path", detail, errno="ELOOP")
                todo += target.split("/")[::-1]
                walked = walked[:1] if target.startswith("/") else walked
            else:
                walked.append((name, entry))
    return "/".join(name for name, _ in walked), walked[-1][1]


def parents(path: str) -> list[str]:
    """Return the directories above a resolved path, top down, without the root."""
    return list(accumulate(path.split("/"), lambda above, name: f"{above}/{name}"))[1:-1]


def get(trees: Trees, snapshot: SnapshotRow, path: str, *, follow: bool) -> tuple[str, Entry]:
    """Resolve `path` in a snapshot as `find` does, but raise NotFoundError if it does not exist."""
    full_path, entry = find(trees, snapshot.tree, snapshot.image["cwd"], path, follow=follow)
    if not entry:
        detail = f"Snapshot {snapshot.id} has no {display_name(full_path)}."
        raise NotFoundError("file_not_found", detail, errno="ENOENT")
    return full_path, entry


def changes(
    trees: Trees,
    old: Entry | None,
    new: Entry | None,
    path: str = "",
    *,
    after: str = "",
    hide: str | None = HOME,
) -> Iterator[tuple[Change, str, Entry | None, Entry | None]]:
    """Yield each changed path after `after`, in order: its Change, raw path, old entry and new entry.

    A new modification time alone is not a change. The path `hide` is left out with everything below it.
    """
    found = differences(trees, old, new, path, into_removed=True, hide=hide, first=after)
    return as_changes(found, after)


def as_changes(
    found: Iterable[Difference], after: str = ""
) -> Iterator[tuple[Change, str, Entry | None, Entry | None]]:
    """Yield the differences that count as changes, from the one after the path `after`, as `changes` does."""
    start = after.split("/")
    for full_path, before, now in found:
        if (kind := change_kind(before, now)) and full_path.split("/") > start:
            entry = now or before
            assert entry
            change = Change(path=display_name(full_path), change=kind, type=KINDS[stat.S_IFMT(entry.mode)])
            yield change, full_path, before, now


def history(trees: Trees, lineage: Iterable[SnapshotRow], path: str) -> Iterator[PathVersion]:
    """Yield the versions of `path` across the snapshots in `lineage`. Both are newest first.

    A directory counts as modified if anything below it has changed.
    """
    newer: tuple[SnapshotRow, str, Entry | None] | None = None  # the last snapshot that could be read
    damaged: list[PathVersion] = []  # those since
    for snapshot in lineage:
        try:
            full_path, entry = find(trees, snapshot.tree, snapshot.image["cwd"], path, follow=False)
        except DamageError:
            when = snapshot.created_at
            damaged.append(PathVersion(snapshot=snapshot.id, created_at=when, change="damaged", entry=None))
            continue
        yield from _version(trees, entry, *newer) if newer else ()
        yield from damaged
        newer, damaged = (snapshot, full_path, entry), []
    yield from _version(trees, None, *newer) if newer else ()
    yield from damaged


def _version(
    trees: Trees, old: Entry | None, snapshot: SnapshotRow, path: str, new: Entry | None
) -> Iterator[PathVersion]:
    """Yield the version that a snapshot has of a path, if it differs from `old`."""
    try:
        kind = change_kind(old, new) or ("modified" if any(changes(trees, old, new, path)) else None)
    except DamageError:
        kind = "modified"  # the damage is in a directory that differs, since only those are read
    if kind:
        entry = describe(path, new) if new else None
        yield PathVersion(snapshot=snapshot.id, created_at=snapshot.created_at, change=kind, entry=entry)


def describe(path: str, entry: Entry) -> TreeEntry:
    """Convert an entry to its API model."""
    target = entry.attributes.target
    return TreeEntry(
        name=display_name(entry.name),
        path=display_name(path) or "/",
        type=KINDS[stat.S_IFMT(entry.mode)],
        size=entry.size,
        mode=f"{stat.S_IMODE(entry.mode):04o}",
        uid=entry.uid,
        gid=entry.gid,
        modified_at=datetime.fromtimestamp(max(EARLIEST, min(LATEST, entry.mtime_ns / 1e9)), UTC),
        target=display_name(target) if target else None,
    )


def display_name(name: str) -> str:
    r"""Make a name safe for JSON, by spelling each byte that is not valid UTF-8 as \xNN."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def change_kind(old: Entry | None, new: Entry | None) -> ChangeKind | None:
    """Compare two entries, ignoring times and the content of directories. None means unchanged."""
    if not old:
        return "added" if new else None
    if not new:
        return "deleted"
    same = (old.mode, old.uid, old.gid, old.xattrs) == (new.mode, new.uid, new.gid, new.xattrs)
    return None if same and (new.is_dir or (old.size, old.content) == (new.size, new.content)) else "modified"
