"""Snapshots that are made from other snapshots, with no container."""

from collections import deque
from contextlib import suppress

from ..db import snapshots
from ..db.tables import SandboxRow, SnapshotRow, now
from ..guest.protocol.layout import COMMANDS, HOME
from ..snapshots.browse import find
from ..snapshots.capture import Captured
from ..snapshots.contents import records
from ..snapshots.difference import differences
from ..snapshots.edit import Edits
from ..snapshots.records import Manifest
from ..snapshots.repository import DamageError, Repository
from ..snapshots.trees import Trees
from ..snapshots.writer import Writer
from .context import Context
from .snapshot import write_manifest


async def copy(ctx: Context, row: SandboxRow, source: SnapshotRow, reason: str) -> Manifest:
    """A manifest for `row` with the files of `source`. To be called, and committed, inside a job.

    Command ids belong to the sandbox, so it keeps its own journal: after a rollback none runs twice, and
    a fork is not handed the output of another's commands.
    """
    own = (await ctx.db(snapshots.get, row.head)).tree if row.head else None
    captured = await ctx.repository.threads(_with_journal, ctx.repository, source.tree, own)
    return await write_manifest(ctx, row, captured, source.base, reason, now(), source.id)


def _with_journal(repository: Repository, tree: str, journal_from: str | None) -> Captured:
    trees, writer, edits = Trees(repository), Writer(repository), Edits()
    edits.remove(COMMANDS)
    with suppress(DamageError):  # a rollback is the way out of a damaged head, so it takes no damage along
        home, journal = (
            find(trees, journal_from, "/", path, follow=False)[1] if journal_from else None
            for path in (HOME, COMMANDS)
        )
        if home and home.is_dir and journal:
            deque(records(trees, differences(trees, None, journal)), maxlen=0)
            edits.put(HOME, home._replace(content=None))
            edits.put(COMMANDS, journal)
    tree, root = edits.write(trees, writer, tree)
    writer.flush()
    return Captured(tree, root.size, writer.stored_bytes)
