"""Differences together with the bytes that they need, as the records of `guest.changes`."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..db import index
from ..guest.protocol.changes import CHUNK, Record
from .difference import Difference
from .trees import Entry, Trees

READ_AHEAD = 8 << 20

Step = tuple[list[Any], str | None, int]  # a record, with the id and greatest size of its chunk


def records(trees: Trees, changes: Iterable[Difference]) -> Iterator[Record]:
    """While the reader takes one batch, the next is being fetched."""
    repository = trees.repository
    ready: Iterable[Record] = ()
    for batch in _batches(_steps(trees, changes)):
        reading = repository.ahead.submit(repository.read, [chunk for _, chunk, _ in batch if chunk])
        yield from ready
        chunks = reading.result()
        ready = [([*record, len(chunks[id])], chunks[id]) if id else (record, b"") for record, id, _ in batch]
    yield from ready


def refuse_known_damage(trees: Trees, changes: Iterable[Difference]) -> None:
    """Fail now if `records` is known to fail midway. While no blob is marked damaged, this reads nothing."""
    if damaged := trees.repository.db.run(index.damaged):
        for _, chunk, _ in _steps(trees, changes):
            if chunk and chunk in damaged:
                trees.repository.read_one(chunk)  # its pack may have been put back


def file_bytes(trees: Trees, file: Entry) -> Iterator[bytes]:
    refuse_known_damage(trees, [Difference("", None, file)])
    position = 0
    for record, data in records(trees, [Difference("", None, file)]):
        if record[0] == "data":
            yield from zeros(record[1] - position)
            yield data
            position = record[1] + len(data)
    yield from zeros(file.size - position)


def zeros(count: int) -> Iterator[bytes]:
    for start in range(0, count, CHUNK):
        yield bytes(min(CHUNK, count - start))


def _batches(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """So that neighbours in a pack cost one request. Small at first, so that the reader has work at once."""
    batch, size, most = list[Step](), 0, CHUNK
    for step in steps:
        batch.append(step)
        size += step[2] + 512
        if size >= most:
            yield batch
            batch, size, most = [], 0, min(READ_AHEAD, 3 * most)
    if batch:
        yield batch


def _steps(trees: Trees, changes: Iterable[Difference]) -> Iterator[Step]:
    links: set[str | None] = set()
    for path, old, new in changes:
        if not new:
            yield ["gone", path], None, 0
        elif old and _same_content(old, new):
            yield ["meta", path, *new.attributes], None, 0
        else:
            yield ["put", path, *new.attributes], None, 0
            if new.is_file and not (new.link and new.link in links):
                for offset, chunk in trees.chunks(new):
                    yield ["data", offset], chunk, min(CHUNK, new.size)
            links.add(new.link)


def _same_content(old: Entry, new: Entry) -> bool:
    separate_files = old.is_file and new.is_file and not old.link and not new.link
    return separate_files and (old.size, old.content) == (new.size, new.content)
