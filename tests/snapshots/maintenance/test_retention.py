"""Tests which snapshots expire under a sandbox's retention setting."""

from datetime import UTC, datetime, timedelta

import pytest

from sandboxd.db import Database, sandboxes, snapshots
from sandboxd.db.tables import SandboxRow, SnapshotRow
from sandboxd.models import Retention
from sandboxd.snapshots.maintenance.retention import expired, expired_of

NOW = datetime(2030, 3, 31, 12, 0, tzinfo=UTC)


def minutes_ago(minutes, label=None):
    return SnapshotRow(id=minutes, created_at=NOW - timedelta(minutes=minutes), label=label)


def test_the_default_keeps_an_hour_then_hours_then_days():
    rows = [minutes_ago(minutes) for minutes in range(5, 40 * 1440, 10)]
    kept = {row.id for row in rows} - expired_of(rows, 5, Retention(), NOW)
    last_of_each_day = range(12 * 60 + 5, 30 * 1440 + 10, 1440)
    assert kept == {*range(5, 70, 10), *range(5, 48 * 60 + 10, 60), *last_of_each_day}


def test_the_head_and_labelled_ones_stay_for_ever():
    rows = [minutes_ago(10**6), minutes_ago(10**6 + 1, "kept"), minutes_ago(10**6 + 2)]
    assert expired_of(rows, 10**6, Retention(), NOW) == {10**6 + 2}


def test_a_count_keeps_the_newest_and_spares_labelled_ones():
    rows = [minutes_ago(1), minutes_ago(2, "kept"), minutes_ago(3), minutes_ago(4), minutes_ago(5, "kept")]
    assert expired_of(rows, 1, Retention(count=2), NOW) == {4}
    assert expired_of(rows, 4, Retention(count=1), NOW) == {3}


def test_collecting_often_keeps_what_collecting_once_would():
    rule, rows = Retention(hourly=6 * 3600, daily=3 * 86400), [minutes_ago(m) for m in range(6000, 0, -25)]
    left = []
    for row in rows:
        left.append(row)
        gone = expired_of(left, row.id, rule, row.created_at)
        left = [snapshot_row for snapshot_row in left if snapshot_row.id not in gone]
    once = expired_of(rows, rows[-1].id, rule, rows[-1].created_at)
    kept = {row.id for row in rows} - once
    assert kept <= {row.id for row in left} and len(left) <= len(kept) + 2  # one more in each tier


def test_age_counts_from_when_a_snapshot_was_replaced():
    idle = 60 * 1440
    rows = [minutes_ago(minutes) for minutes in (idle + 2, idle + 1, 0)]
    assert expired_of(rows, 0, Retention(hourly=0, daily=0), NOW + timedelta(minutes=59)) == {idle + 2}
    assert expired_of(rows, 0, Retention(), NOW + timedelta(days=29)) == {idle + 2}
    assert expired_of(rows, 0, Retention(), NOW + timedelta(days=30)) == {idle + 1, idle + 2}


@pytest.mark.parametrize("after", [sandboxes, snapshots])
def test_a_head_that_is_committed_meanwhile_never_expires(tmp_path, monkeypatch, after):
    def snapshot(id):
        text = dict.fromkeys(("sandbox_id", "sandbox", "tree", "base", "reason"), "s")
        return SnapshotRow(
            id=id, image={}, created_at=datetime(2000, 1, 1, tzinfo=UTC), size_bytes=0, stored_bytes=0, **text
        )

    db = Database(f"sqlite:///{tmp_path}/db")
    db.migrate()
    row = db.run(
        sandboxes.add, SandboxRow(id="s", name="s", settings={}, image={}, published=True), snapshot("old")
    )
    read = after.everything

    def read_then_commit(transaction):
        found = read(transaction)
        db.run(sandboxes.update_row, db.run(sandboxes.commit, row, snapshot("new")), published=True)
        return found

    monkeypatch.setattr(after, "everything", read_then_commit)
    assert "new" not in db.run(expired)


def test_a_snapshot_is_kept_until_its_time():
    rows = [minutes_ago(10**6 + n) for n in range(3)]
    rows[1].keep_until, rows[2].keep_until = NOW + timedelta(seconds=1), NOW
    assert expired_of(rows, 10**6, Retention(), NOW) == {10**6 + 2}
