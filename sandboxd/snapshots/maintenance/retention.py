"""Decides which snapshots have expired under their sandbox's `retention` setting."""

import math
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
    by_sandbox = defaultdict(list)
    for snapshot in snapshots.everything(db):  # read before the heads, or a newer head could expire
        by_sandbox[snapshot.sandbox_id].append(snapshot)
    expired_ids, moment = set(), now()
    for row in sandboxes.everything(db):
        if row.published:  # otherwise the store's record may still name an earlier head
            rule = Settings.model_validate(row.settings).retention
            expired_ids |= expired_of(by_sandbox[row.id], row.head, rule, moment)
    return expired_ids


def expired_of(rows: Iterable[SnapshotRow], head: str | None, rule: Retention, moment: datetime) -> set[str]:
    """Return the ids of one sandbox's snapshots that have expired at `moment`.

    The hourly and daily rules retain the last snapshot of each hour and each day (UTC). A snapshot's age
    counts from the next snapshot, because until then it was the head, however long ago it was taken.
    """
    expired_ids: set[str] = set()
    covered: set[tuple[int, float]] = set()
    max_ages = {HOUR: rule.hourly, DAY: rule.daily}  # by the length of the period
    replaced_at, room = moment, rule.count or math.inf
    for row in sorted(rows, key=lambda row: row.created_at, reverse=True):
        age, time = (moment - replaced_at).total_seconds(), row.created_at.timestamp()
        periods = {(length, time // length) for length, max_age in max_ages.items() if age < max_age}
        pinned = row.id == head or row.label or (row.keep_until and moment < row.keep_until)
        if not (pinned or (room > 0 and (age < rule.all or periods - covered))):
            expired_ids.add(row.id)
        elif not row.label:
            room -= 1
        covered |= periods
        replaced_at = row.created_at
    return expired_ids
