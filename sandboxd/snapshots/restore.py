"""Writes a snapshot's files from the store into a container."""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator

from ..errors import InvalidRequestError, ServerError
from ..guest.protocol.changes import Record, pack
from ..guest.protocol.wire import Channel
from ..link import Link
from .browse import change_kind, display_name, find, parents
from .contents import raise_if_known_damage, records
from .difference import Difference, differences
from .repository import Repository
from .slots import LARGE_TRANSFER, ExpiringSlot
from .trees import Trees


async def restore(link: Link, repository: Repository, base: str, tree: str, *, again: bool = False) -> None:
    """Change the files of a container that holds the tree `base`, so that it holds `tree`.

    With `again`, `base` is not the image's tree, but what an earlier restore left.
    No process may be running in it. After a failure, the container holds a mix of the two trees.
    """

    def changes(trees: Trees) -> Iterator[Difference]:
        trees.nodes([base, tree])  # both sides in one request
        roots = trees.root(base), trees.root(tree)
        trees.prefetch(roots)
        return differences(trees, *roots, eager=True)

    with link.channel("restore", tree=tree, earlier=base if again else None) as channel:
        await _send(channel, repository, changes)


async def put_back(
    link: Link, repository: Repository, present: str, tree: str, top: Difference, *, exact: bool
) -> None:
    """Restore one path of `tree` into a running sandbox, whose files are now the tree `present`.

    `top` has the path with its entries in both trees. Missing parent directories are restored too. Only what
    is in the way is deleted, or with `exact` everything there that `tree` lacks.
    An unchanged file is left alone, since a running program may have it open.

    A single file is written through its hard links, as `write_file` does. The files of a directory are not,
    because they may be linked to a package manager's cache, which would then hold another version.
    """

    path, old, entry = top

    def changes(trees: Trees) -> Iterator[Difference]:
        for parent in missing_parents(trees, present, path) if entry else ():
            yield Difference(parent, None, find(trees, tree, "/", parent, follow=False)[1])
        yield from _to_rewrite(trees, top)
        if exact:
            yield from (found for found in differences(trees, old, entry, path) if not found.new)

    trees = Trees(repository)
    await repository.threads(raise_if_known_damage, trees, changes(trees))
    with link.channel("put_back", through_links=bool(entry and entry.is_file)) as channel:
        await _send(channel, repository, changes)


def missing_parents(trees: Trees, present: str, path: str) -> list[str]:
    """Return the directories above a path that a tree lacks. Raises if something else is in their place."""
    found = {parent: find(trees, present, "/", parent, follow=False)[1] for parent in parents(path)}
    for parent, existing in found.items():
        if existing and not existing.is_dir:
            detail = f"{display_name(parent)} is no longer a directory. Move it away."
            raise InvalidRequestError("invalid_path", detail, errno="ENOTDIR")
    return [parent for parent, existing in found.items() if not existing]


def _to_rewrite(trees: Trees, top: Difference) -> Iterator[Difference]:
    """Yield the entries that changed, the directories above them, and their hard links' other names."""
    changed = {
        path: new.link
        for path, old, new in differences(trees, top.old, top.new, top.path)
        if new and (new.is_dir or change_kind(old, new))
    }
    links = set(filter(None, changed.values()))
    everything = differences(
        trees, None, top.new, top.path, eager=True, enter=lambda folder: bool(links) or folder.path in changed
    )
    return (found for found in everything if found.path in changed or (found.new and found.new.link in links))


async def _send(
    channel: Channel, repository: Repository, changes: Callable[[Trees], Iterable[Difference]]
) -> None:
    """Stream the changes and their file data to the guest, and wait until it has applied them.

    Large restores take turns, so that the first of many is ready early and not with the last.
    """

    def produce() -> Iterator[Record]:  # a generator, so that none of it runs on the event loop
        trees = Trees(repository)
        yield from records(trees, changes(trees), eager=True)

    async def send_in(lane: asyncio.Semaphore, max_bytes: float) -> bool:
        """Send messages while holding a slot, which expires. Returns whether more may follow."""
        async with ExpiringSlot(lane) as slot:
            with slot.waiting():
                while max_bytes > 0 and (message := await repository.threads(next, messages, None)):
                    if channel.answered:
                        raise ServerError("guest_failed", "The guest ended the restore early.")
                    await channel.send(message)
                    max_bytes -= len(message)
        return max_bytes <= 0

    messages = pack(produce())
    if await send_in(repository.restores.small, LARGE_TRANSFER):
        await send_in(repository.restores.large, math.inf)
    channel.end()
    await channel.result()
