"""Writes the difference between two trees as the tar archive of an image layer.

The layer may leave anything out, because a restore follows and adds what is missing.
"""

import stat
from collections.abc import Iterable, Iterator
from typing import IO

from ..errors import DiskFullError
from ..guest.protocol.layout import HOME
from .browse import find
from .difference import Difference, differences
from .export import tar_pieces
from .git import tracked_folders
from .repository import Repository
from .trees import Entry, Trees

WHITEOUT = ".wh."
# Other attributes are instructions to the engine's filesystem, which a sandbox must not be able to give.
SAFE_XATTRS = ("security.capability", "system.posix_acl_access", "system.posix_acl_default")
MAX_TRACKED_BYTES = 32 << 20


def write_layer(repository: Repository, base: str, tree: str, file: IO[bytes]) -> None:
    """Write a layer that turns an image with the files `base` into one with the files `tree`."""
    trees = Trees(repository)

    def changes() -> Iterator[Difference]:
        return differences(trees, trees.root(base), trees.root(tree), hide=HOME, eager=True)

    left_out = _movable_folders(trees, tree, changes())
    try:
        file.writelines(tar_pieces(trees, _members(changes(), left_out), 1, exact_times=True))
        file.flush()
    except OSError as error:
        raise DiskFullError("disk_full", f"Cannot write a temporary file: {error.strerror}.") from error


def _movable_folders(trees: Trees, tree: str, changes: Iterable[Difference]) -> set[str]:
    """Choose the folders that git tracks, smallest first, up to a total size.

    An overlay cannot rename a folder of a layer. Most programs then copy it, but `git mv` fails. So these
    folders are left to the restore.
    """
    sizes = {}
    for path, _, index in changes:
        if path.endswith("/.git/index") and index and index.is_file:
            for name in tracked_folders(trees, index):
                folder, entry = find(trees, tree, "/", path.removesuffix(".git/index") + name, follow=False)
                sizes[folder] = entry.size if entry and entry.is_dir else MAX_TRACKED_BYTES + 1
    chosen, total = set(), 0
    for folder in sorted(sizes, key=lambda folder: (sizes[folder], folder)):
        if (total := total + sizes[folder]) <= MAX_TRACKED_BYTES:
            chosen.add(folder)
    return chosen


def _members(changes: Iterable[Difference], left_out: set[str]) -> Iterator[Difference]:
    """Turn differences into entries to add. A removed path becomes an empty file with a special name."""
    skipped: tuple[str, ...] = ()
    for path, _, new in changes:
        folder, _, name = path.rpartition("/")
        if path in left_out or name.startswith(WHITEOUT):
            skipped = skipped if path.startswith(skipped) else (f"{path}/",)
        elif path and not path.startswith(skipped):
            if new:
                xattrs = {key: value for key, value in (new.xattrs or {}).items() if key in SAFE_XATTRS}
                yield Difference(path, None, new._replace(xattrs=xattrs or None))
            else:
                marker = Entry(WHITEOUT + name, stat.S_IFREG, 0, 0, 0, 0, None, None, None)
                yield Difference(f"{folder}/{marker.name}", None, marker)
