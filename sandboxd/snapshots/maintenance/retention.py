"""Decides which snapshots have expired under their sandbox's `retention` setting."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from ...db import sandboxes, snapshots
from ...db.database import Transaction
from ...db.tables import SnapshotRow, now
from ...models import Retention, Settings

HOUR, DAY = 3600, 24 * 3600


def expired(db: Transaction) -> set[str]:
    """Return the ids of the expired snapshots of all sandboxes."""
    lines = defaultdict(list)
    for snapshot in snapshots.everything(db):  # read before the heads, or a newer head could expire
        lines[snapshot.sandbox_id].append(snapshot)
    found, moment = set(), now()
    for row in sandboxes.everything(db):
        if row.published:  # otherwise the store's record may still name an earlier head
            rule = Settings.model_validate(row.settings).retention
            found |= expired_of(lines[row.id], row.head, rule, moment)
    return found


def expired_of(rows: Iterable[SnapshotRow], head: str | None, rule: Retention, moment: datetime) -> set[str]:
    """Return the ids of one sandbox's snapshots that have expired at `moment`.

    The hourly and daily rules retain the last snapshot of each hour and each day (UTC). A snapshot's age
    counts from the next snapshot, because until then it was the head, however long ago it was taken.
    """
    found: set[str] = set()
    filled: set[tuple[int, float]] = set()
    replaced_at = moment
    for row in sorted(rows, key=lambda row: row.created_at, reverse=True):
        age, time = (moment - replaced_at).total_seconds(), row.created_at.timestamp()
        slots = {
            (length, time // length)
            for length, span in ((HOUR, rule.hourly), (DAY, rule.daily))
            if age < span
        }
        held = row.id == head or row.label or (row.keep_until and moment < row.keep_until)
        if not (held or age < rule.all or slots - filled):
            found.add(row.id)
        filled |= slots
        replaced_at = row.created_at
    return found
