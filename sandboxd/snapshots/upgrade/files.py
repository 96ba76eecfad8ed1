"""Merges files and directories. Where both sides changed a file's content, the user's version wins."""

from collections.abc import Iterator

from ..browse import changes
from ..trees import Entry
from .merge import SIDES, Merge

Versions = tuple[str, Entry | None, Entry | None, Entry | None]
"""A path, with its entry in the base, on the user's side, and in the new image."""


def merge_all(merge: Merge) -> None:
    """Apply all the user's changes. Only directories that both sides changed are read."""
    base, user, image = (merge.trees.root(merge.sides[side]) for side in SIDES)
    todo: list[Versions] = [("", base, user, image)]
    while todo:
        merge.check_time()
        todo += _merge_entry(merge, *todo.pop())
    merge.apply()


def _merge_entry(
    merge: Merge, path: str, base: Entry | None, user: Entry | None, image: Entry | None
) -> Iterator[Versions]:
    """Merge one path that the user changed, and yield the children that need the same."""

    def differ(old: Entry | None, new: Entry | None) -> bool:
        """Compare two versions, with all below them, but not their times."""
        return any(changes(merge.trees, old, new, path or "/"))

    if _is_dir(base) != _is_dir(user):
        merge.added_or_removed.append(path)
    if base == image:
        merge.set(path, user)
    elif user and user.is_dir and (_is_dir(image) or (_is_dir(base) and not image and differ(base, user))):
        if not image:
            merge.conflicts[path] = "user"
        merge.set(path, _with_attributes(user, base, user, image or user)._replace(content=None))
        old, own, new = map(merge.trees.children, (base, user, image))
        for name in sorted(old.keys() | own.keys()):
            if old.get(name) != own.get(name):
                yield f"{path}/{name}", old.get(name), own.get(name), new.get(name)
    elif not differ(base, image):
        merge.set(path, user)
    elif differ(base, user) and differ(user, image):
        merged = _merge_file(base, user, image)
        merge.set(path, merged)
        if merged != image:
            merge.conflicts[path] = "user" if merged == user else "merged"


def _merge_file(base: Entry | None, user: Entry | None, image: Entry | None) -> Entry | None:
    """Merge a file's content and its attributes separately, so that a `chmod` does not block an update."""
    if not (base and user and image and base.is_file and user.is_file and image.is_file):
        return user
    is_edited = (user.size, user.content) != (base.size, base.content)
    return _with_attributes(user if is_edited else image, base, user, image)


def _with_attributes(entry: Entry, base: Entry | None, user: Entry, image: Entry) -> Entry:
    """Give an entry the user's mode, owner and xattrs, or the image's where the user changed none."""
    values = {}
    for key in ("mode", "uid", "gid", "xattrs"):
        is_unchanged = base and getattr(user, key) == getattr(base, key)
        values[key] = getattr(image if is_unchanged else user, key)
    merged = entry._replace(**values)
    return merged if merged == entry else merged._replace(link=None)


def _is_dir(entry: Entry | None) -> bool:
    return bool(entry and entry.is_dir)
