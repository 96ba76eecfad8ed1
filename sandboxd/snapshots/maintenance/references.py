"""Walks the references from trees down to their chunks."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from ...db import index
from ...guest.protocol.changes import CHUNK
from ..records import ImageRecord
from ..repository import DamageError, Repository
from ..trees import EXTENT, Entry

BATCH = 256


class Ref(NamedTuple):
    """A reference to a blob. It has a kind because a file can have the same bytes, and id, as a node."""

    kind: Literal["node", "extents", "chunk"]
    id: str


def tree_refs(trees: Iterable[str]) -> list[Ref]:
    return [Ref("node", tree) for tree in trees]


def image_refs(image: ImageRecord) -> list[Ref]:
    return [Ref("node", image.tree), Ref("chunk", image.listing)]


def walk(
    repository: Repository,
    roots: Iterable[Ref],
    visit: Callable[[Ref, Ref | None], bool],
    *,
    skip_damage: bool = False,
) -> bool:
    """Visit the blobs that can be reached from `roots`, and return whether all of them could be read.

    `visit` gets each reference and the blob that holds it (None for a root), and returns whether to follow
    it. A blob that cannot be read raises DamageError, unless `skip_damage` is set. Chunks are never read.
    """
    todo, complete = [ref for ref in roots if visit(ref, None) and ref.kind != "chunk"], True
    while todo:
        batch = todo[-BATCH:]
        del todo[-BATCH:]
        ids = list({ref.id for ref in batch})
        blobs = _readable(repository, ids) if skip_damage else repository.read(ids)
        complete = complete and len(blobs) == len(ids)
        for parent in batch:
            children = _children(parent, blobs[parent.id]) if parent.id in blobs else ()
            todo += [ref for ref in children if visit(ref, parent) and ref.kind != "chunk"]
    return complete


def is_damaged(repository: Repository, roots: Iterable[Ref]) -> bool:
    """Return whether `roots` need a blob that is marked as damaged. While none is, this reads nothing."""
    if not (damaged := repository.db.run(index.damaged)):
        return False
    visited: set[Ref] = set()

    def visit(ref: Ref, _: Ref | None) -> bool:
        if ref.id in damaged:
            raise DamageError(ref.id)
        if ref.kind == "chunk" or ref in visited:
            return False
        visited.add(ref)
        return True

    try:
        walk(repository, roots, visit)
    except DamageError:
        return True
    return False


def _readable(repository: Repository, ids: list[str]) -> dict[str, bytes]:
    """Read the blobs that are not damaged, by bisecting around those that are."""
    try:
        return repository.read(ids)
    except DamageError:
        half = len(ids) // 2
        return _readable(repository, ids[:half]) | _readable(repository, ids[half:]) if half else {}


def _children(ref: Ref, data: bytes) -> Iterator[Ref]:
    """Yield the references that a node or a blob of extents holds."""
    if ref.kind == "extents":
        yield from (Ref("chunk", digest.hex()) for _, digest in EXTENT.iter_unpack(data))
        return
    node = json.loads(data)
    yield from tree_refs(node.get("pages", ()))
    for entry in map(Entry._make, node.get("entries", ())):
        if entry.content and entry.is_dir:
            yield Ref("node", entry.content)
        elif entry.content and entry.is_file:
            yield Ref("extents" if entry.size > CHUNK else "chunk", entry.content)
