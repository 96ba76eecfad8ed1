"""Fetches the file data for differences between trees, as the records of `guest.protocol.changes`."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from ..db import index
from ..guest.protocol.changes import CHUNK, Record
from .difference import Difference
from .slots import LARGE_TRANSFER
from .trees import Entry, Trees

READ_AHEAD = 8 << 20
EAGER_BATCHES = 3  # of that size
RECORD_COST = 512  # bytes that a record adds to its batch, besides its chunk

Step = tuple[list[Any], str | None, int]
"""A record, the id of its chunk if it has one, and that chunk's maximum size."""


def records(trees: Trees, changes: Iterable[Difference], *, eager: bool = False) -> Iterator[Record]:
    """Yield the records that apply `changes`, each with its file data.

    The next batch of chunks is fetched while the caller consumes the current one. Unless `eager`, batches
    grow only slowly with what has been consumed, so a reader that stalls holds little memory.
    """
    repository = trees.repository
    ahead = deque[tuple[list[Step], Future[dict[str, bytes]]]]()

    def oldest_batch() -> Iterator[Record]:
        batch, reading = ahead.popleft()
        chunks = reading.result()
        return (([*record, len(chunks[id])], chunks[id]) if id else (record, b"") for record, id, _ in batch)

    for batch in _batches(_steps(trees, changes), growth=3 if eager else 1.0625):
        ahead.append((batch, repository.read_ahead.submit(repository.read, [id for _, id, _ in batch if id])))
        if len(ahead) > (EAGER_BATCHES if eager else 1):
            yield from oldest_batch()
    while ahead:
        yield from oldest_batch()


def raise_if_known_damage(trees: Trees, changes: Iterable[Difference]) -> None:
    """Raise DamageError now if `records` would fail midway on a chunk that is marked as damaged.

    This reads nothing from the store while no blob is marked as damaged.
    """
    if damaged := trees.repository.db.run(index.damaged):
        for _, chunk, _ in _steps(trees, changes):
            if chunk and chunk in damaged:
                trees.repository.read_one(chunk)  # raises, unless its pack has been restored from a backup


def file_bytes(trees: Trees, file: Entry) -> Iterator[bytes]:
    """Yield a file's content in pieces, with its holes as zeros."""
    raise_if_known_damage(trees, [Difference("", None, file)])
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


def _batches(steps: Iterable[Step], growth: float) -> Iterator[list[Step]]:
    """Group steps into batches, so that neighbouring chunks in a pack take one request.

    The first batches are small, so that the caller gets its first records quickly. They reach their full size
    only after the point at which a large restore may wait for its turn.
    """
    batch, size, limit = list[Step](), 0, CHUNK
    total = 0
    for step in steps:
        batch.append(step)
        size += step[2] + RECORD_COST
        if size >= limit:
            yield batch
            total += size
            largest = READ_AHEAD if total > 3 * LARGE_TRANSFER else READ_AHEAD // 4
            batch, size, limit = [], 0, min(largest, round(growth * limit))
    if batch:
        yield batch


def _steps(trees: Trees, changes: Iterable[Difference]) -> Iterator[Step]:
    """Yield the records for `changes`, without their data. Only a hard link's first name has data."""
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
    """Return whether only a file's metadata needs to change. Never true for hard links."""
    separate_files = old.is_file and new.is_file and not old.link and not new.link
    return separate_files and (old.size, old.content) == (new.size, new.content)
