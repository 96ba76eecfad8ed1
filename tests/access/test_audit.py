"""Who changed what."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from sandboxd import UnavailableError
from tests.support import images


def test_changes_and_refusals_are_recorded_without_their_values(daemon, issue, name):
    holder, hidden = issue(f"{name}*"), "hunter2"
    box = holder.client.sandbox(name, image=images.busybox(), env={"KEY": hidden})
    box.exec(f"echo {hidden}", env={"KEY": hidden}, id="buffered")
    list(box.stream(f"echo {hidden}", id="streamed"))
    box.write_file("/note", hidden)
    box.read_file("/note")
    box.set_secret("api", domain="example.com", value=hidden)
    box.update(env={"KEY": hidden}, cpus=1)
    holder.http.get("/sandboxes/another")
    holder.http.delete(f"/tokens/{holder.value}")
    holder.http.delete("/sandboxes/a%00")
    box.delete(purge=True)

    entries = list(daemon.client.audit(token=holder.name))[::-1]
    assert [(each.action, each.sandbox, each.status, each.details) for each in entries] == [
        ("get_or_create_sandbox", name, 201, {"image": images.busybox(), "settings": "env image"}),
        ("exec_command", name, 200, {"id": "buffered"}),
        ("exec_command", name, 200, {"id": "streamed"}),
        ("write_file", name, 200, {"path": "/note"}),
        ("set_secret", name, 204, {"secret": "api"}),
        ("change_sandbox", name, 200, {"settings": "cpus env"}),
        ("read_sandbox", "another", 403, {}),
        ("revoke_token", None, 403, {}),
        ("delete_sandbox", None, 403, {}),
        ("delete_sandbox", name, 204, {"purge": "true"}),
    ]
    stored = str(daemon.sql("SELECT * FROM audit_entries"))
    assert hidden not in stored and holder.value not in stored
    assert list(daemon.client.audit(sandbox=name, action="exec_command", since=entries[2].at)) == [entries[2]]
    assert daemon.http.get("/audit", params={"since": "9999-12-31T23:59:59-14:00"}).json()["items"] == []


def test_entries_wait_for_an_absent_database_and_age_out(tmp_path):
    from sandboxd.access import AuditTrail
    from sandboxd.db import Database

    db = Database(f"sqlite:///{tmp_path}/db")
    trail = AuditTrail(db, max_entries=10, max_age=3600)
    for action, age in (("old", 2), ("new", 0)):
        at = datetime.now(UTC) - timedelta(hours=age)
        who = {"token": "a", "token_id": "1", "address": None, "sandbox": None}
        trail.add(who | {"at": at, "action": action, "details": {}, "status": 200, "routine": False})

    async def store():
        with pytest.raises(UnavailableError):
            await trail.flush()
        db.migrate()
        await trail.flush()

    asyncio.run(store())
    with db.engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT action FROM audit_entries").all() == [("new",)]
