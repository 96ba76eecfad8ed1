import asyncio

import pytest

from sandboxd import UnavailableError
from sandboxd.db import Database, connections, sandboxes
from sandboxd.db.tables import SandboxRow
from sandboxd.network.gateway import ConnectionLog


def test_the_connection_log_keeps_its_newest_entries_through_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "LIMIT", 3)
    db = Database(f"sqlite:///{tmp_path}/db")  # it has no tables yet, so every write fails
    log = ConnectionLog(db)

    def connect(sandbox, *ports):
        for port in ports:
            log.add(sandbox, host="example.com", port=port, outcome="allowed", reason="", secrets=[])

    async def outage():
        connect("quiet", 1)
        connect("busy", 1, 2, 3)
        flushing = asyncio.create_task(log.flush())
        await asyncio.sleep(0)  # lets the flush take its batch
        connect("busy", 4)
        with pytest.raises(UnavailableError):
            await flushing
        db.migrate()
        for name in ("quiet", "busy"):
            db.run(sandboxes.add, SandboxRow(id=name, name=name, settings={}, image={}), None)
        await log.flush()

    asyncio.run(outage())
    found = {name: db.run(connections.search, name, None, None, 10)[0] for name in ("quiet", "busy")}
    ports = {name: sorted(row.port for row in rows) for name, rows in found.items()}
    assert ports == {"quiet": [1], "busy": [2, 3, 4]}
