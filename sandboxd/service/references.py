"""Finding the snapshot that a reference names: an id, NAME for a sandbox's latest snapshot, or NAME:LABEL."""

import re

from ..db import sandboxes, snapshots
from ..db.database import Transaction
from ..db.names import NamePatterns
from ..db.tables import SnapshotRow
from ..errors import ConflictError, NotFoundError
from ..names import matches_any
from .caller import Caller

MAX_CHOICES = 5
ID_PREFIX = re.compile("[0-9a-f]{4,15}")  # as in git; a shorter one would too easily match by mistake


async def resolve(caller: Caller, reference: str, sandbox: str | None = None) -> SnapshotRow:
    """Try an id, a label of `sandbox`, NAME:LABEL, NAME and the start of an id, in this order.

    The id comes first, so that a printed command always means the same snapshot.
    """
    ctx, patterns = caller.authorize_search()
    return await ctx.db(_resolve, reference, sandbox, patterns)


def _resolve(db: Transaction, reference: str, sandbox: str | None, patterns: NamePatterns) -> SnapshotRow:
    def labelled(name: str, label: str | None, *, live_only: bool = False) -> list[SnapshotRow]:
        return snapshots.search(
            db, name, label, None, MAX_CHOICES + 1, live_only=live_only, patterns=patterns
        )[0]

    def with_prefix() -> list[SnapshotRow]:
        """A mistyped label of `sandbox`, such as 2026, must not find another sandbox's snapshot."""
        if not sandbox or len(reference) >= 8:
            return snapshots.starting_with(db, reference, patterns, MAX_CHOICES + 1)
        if matches_any(sandbox, patterns):
            return snapshots.starting_with(db, reference, [sandbox], MAX_CHOICES + 1)
        return []

    if row := snapshots.find(db, reference, patterns):
        return row
    if sandbox and matches_any(sandbox, patterns) and (rows := labelled(sandbox, reference, live_only=True)):
        return _only(rows, reference, "have that label")
    name, _, label = reference.partition(":")
    if name and label:
        if rows := labelled(name, label):
            return _only(rows, reference, "have that label")
        detail = f"No snapshot of {name!r} has the label {label!r}. See `sandboxd snapshot list {name}`."
    elif matches_any(reference, patterns) and (found := sandboxes.find(db, reference)):
        if found.head:
            return snapshots.get(db, found.head)
        detail = f"{name!r} has no snapshot yet. `sandboxd snapshot create {name}` takes one."
    elif labelled(reference, None):
        detail = f"{name!r} is deleted, and has no head. Give {name}:LABEL, from `sandboxd snapshot list`."
    elif ID_PREFIX.fullmatch(reference) and (rows := with_prefix()):
        return _only(rows, reference, "have an id that begins so")
    else:
        forms = (
            f"a label of {sandbox!r}, " * bool(sandbox)
            + "an id, a sandbox's name for its head, or NAME:LABEL"
        )
        detail = f"There is no snapshot {reference!r}. Give {forms}."
    raise NotFoundError("snapshot_not_found", detail)


def _only(rows: list[SnapshotRow], reference: str, cause: str) -> SnapshotRow:
    if len(rows) == 1:
        return rows[0]
    choices = [f"{row.id} of {row.created_at:%F %T} UTC" for row in rows[:MAX_CHOICES]]
    choices += ["and older ones"] * (len(rows) > MAX_CHOICES)
    detail = f"{reference!r} is ambiguous, since several snapshots {cause}. Give an id: "
    raise ConflictError("ambiguous_label", f"{detail}{', '.join(choices)}.")
