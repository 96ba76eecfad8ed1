import asyncio
from unittest import mock

from sandboxd import UnavailableError
from sandboxd.db import Database, sandboxes
from sandboxd.db.tables import SandboxRow
from sandboxd.lifecycle.daemons import Daemons
from sandboxd.lifecycle.sessions import Sessions
from sandboxd.models import Settings
from sandboxd.tasks import TaskSet
from tests.support.boxes import fails


def test_a_caller_that_disconnects_while_it_is_recorded_hides_no_later_caller(tmp_path):
    db = Database(f"sqlite:///{tmp_path}/db")
    db.migrate()
    row = SandboxRow(id="1", name="a", settings=Settings().model_dump(), image={}, session_id="s", owner=7)
    row.container = "container"
    row = db.run(sandboxes.add, row, None)

    async def run():
        sessions = Sessions(None, db, mock.Mock(), daemons := Daemons(), TaskSet(), print)
        sessions.register(row, mock.Mock())
        await sessions.note_caller("a", "first")
        leaving = asyncio.create_task(sessions.note_caller("a", "second"))

        async def disconnect(name):  # the write has just been committed
            leaving.cancel()
            await asyncio.sleep(0)

        daemons.announce = disconnect
        await asyncio.wait([leaving])
        assert leaving.cancelled()
        await sessions.note_caller("a", "first")

    asyncio.run(run())
    assert db.run(sandboxes.get, "a").caller == "first"


def test_a_shutdown_gives_the_caller_of_unfinished_work_an_error_and_not_a_cancellation():
    async def run():
        tasks = TaskSet()
        caller = asyncio.create_task(tasks.run_to_end(asyncio.Event().wait()))
        for _ in range(2):  # the caller starts, and then its work
            await asyncio.sleep(0)
        await tasks.close()
        await caller

    with fails(UnavailableError, "not_ready"):
        asyncio.run(run())
