"""Following references from trees down to chunks."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from ...guest.changes import CHUNK
from ..records import ImageRecord
from ..repository import Repository
from ..trees import EXTENT, Entry

BATCH = 256


class Ref(NamedTuple):
    """A file may have the very bytes of a node, so an id alone does not say whether to look inside."""

    kind: Literal["node", "extents", "chunk"]
    id: str


def tree_refs(trees: Iterable[str]) -> list[Ref]:
    return [Ref("node", tree) for tree in trees]


def image_refs(image: ImageRecord) -> list[Ref]:
    return [Ref("node", image.tree), Ref("chunk", image.listing)]


def walk(repository: Repository, roots: Iterable[Ref], enter: Callable[[Ref, Ref | None], bool]) -> None:
    """`enter` gets each reference with the blob that holds it, and says whether to look inside."""
    todo = [ref for ref in roots if enter(ref, None) and ref.kind != "chunk"]
    while todo:
        batch = todo[-BATCH:]
        del todo[-BATCH:]
        blobs = repository.read(ref.id for ref in batch)
        for parent in batch:
            todo += [
                ref for ref in _inside(parent, blobs[parent.id]) if enter(ref, parent) and ref.kind != "chunk"
            ]


def _inside(ref: Ref, data: bytes) -> Iterator[Ref]:
    if ref.kind == "extents":
        yield from (Ref("chunk", digest.hex()) for _, digest in EXTENT.iter_unpack(data))
        return
    node = json.loads(data)
    yield from tree_refs(node.get("pages", ()))
    for entry in map(Entry._make, node.get("entries", ())):
        if entry.content and (entry.is_dir or entry.is_file):
            yield Ref("node" if entry.is_dir else "extents" if entry.size > CHUNK else "chunk", entry.content)
