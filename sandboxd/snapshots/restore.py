"""Turning a container's filesystem from one tree into another."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import ServerError
from ..guest.changes import CHUNK, Record, pack
from ..link import Link
from .capture import Base, based_on
from .difference import Difference, differences
from .repository import Repository
from .trees import Entry, Trees

READ_AHEAD = 8 << 20

Step = tuple[list[Any], str | None, int]  # a record, with the id and greatest size of its chunk


async def restore(link: Link, repository: Repository, base: Base, tree: str) -> None:
    """Nothing may be running. After a failure the container holds neither tree."""

    def records() -> Iterator[Record]:
        trees = Trees(repository)
        old = trees.root(base.tree) if base.tree else None
        yield from _with_data(repository, _steps(trees, differences(trees, old, trees.root(tree))))

    async with based_on(link, repository, base, "restore", tree=tree) as channel:
        async for message in repository.threads.iterate(pack(records())):
            if channel.answered:
                raise ServerError("guest_failed", "The guest ended the restore early.")
            await channel.send(message)
        channel.end()
        await channel.result()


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


def _with_data(repository: Repository, steps: Iterator[Step]) -> Iterator[Record]:
    """Reads chunks in batches, so that neighbours in a pack cost one request."""
    while True:
        batch, size = [], 0
        for step in steps:
            batch.append(step)
            size += step[2] + 512
            if size >= READ_AHEAD:
                break
        if not batch:
            return
        chunks = repository.read(chunk for _, chunk, _ in batch if chunk)
        for record, chunk, _ in batch:
            yield ([*record, len(chunks[chunk])], chunks[chunk]) if chunk else (record, b"")
