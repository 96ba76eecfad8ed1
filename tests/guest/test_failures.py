"""An error in the guest reaches the daemon's log, and whoever was waiting."""

import asyncio
import logging
import sys
import threading

import pytest

from sandboxd import ServerError
from sandboxd.guest.protocol.layout import command_line
from sandboxd.guest.state import failures
from tests.support.boxes import fails, python, run
from tests.support.daemon import wait_for

# Keeps the guest from opening any file, from the first line on stdin to the second.
STARVE = """
import os, resource, sys
sys.stdin.readline()
limits = resource.prlimit(1, resource.RLIMIT_NOFILE)
resource.prlimit(1, resource.RLIMIT_NOFILE, (0, limits[1]))
print("starved", flush=True)
sys.stdin.readline()
resource.prlimit(1, resource.RLIMIT_NOFILE, limits)
"""


@pytest.fixture
def isolated(new_daemon):
    daemon = new_daemon().start()
    return daemon, daemon.client.sandbox("a", snapshot_interval=None)


def starve(box):
    """Returns a function that gives the guest its descriptors back."""
    command = box.spawn([*command_line("")[:-1], STARVE], user="root", keep_stdin_open=True)
    box.write_stdin(command.id, "\n")  # by now the guest has opened all that this command needs
    wait_for(lambda: box.command(command.id).stdout)

    def restore_limit():
        box.write_stdin(command.id, "\n")
        box.wait(command.id)

    return restore_limit


def test_a_command_that_the_guest_cannot_start_does_not_stay_running(isolated):
    daemon, box = isolated
    restore_limit = starve(box)
    with fails(ServerError, "guest_failed", "Too many open files"):
        box.exec(["echo", "a secret"], id="doomed")
    restore_limit()
    assert box.command("doomed").state == "interrupted"
    wait_for(lambda: "a: its guest reports: The call exec failed with OSError (Too many open" in daemon.log)
    assert run(box, "echo well") == "well\n" and "a secret" not in daemon.log


def test_a_services_supervisor_outlives_an_error(isolated):
    daemon, box = isolated
    box.update(services={"flaky": {"command": "[ -e /steady ] && sleep 600; exit 1"}})
    restore_limit = starve(box)
    wait_for(lambda: "its guest reports: Supervising a service failed with OSError" in daemon.log)
    restore_limit()
    assert "will try again" in "".join(event.data for event in box.service_logs("flaky"))
    run(box, "touch /steady")
    wait_for(lambda: box.exec("pgrep -x sleep || ps | grep '[s]leep 600$'").exit_code == 0)


def test_a_flood_of_signals_neither_hangs_the_guest_nor_is_logged(isolated):
    daemon, box = isolated
    python(box, "import os, signal\nfor _ in range(1_000_000): os.kill(1, signal.SIGCHLD)")
    restore_limit = starve(box)  # for a later entry, which shows that the daemon has read the log
    with fails(ServerError, "guest_failed"):
        box.exec(["true"])
    restore_limit()
    wait_for(lambda: "its guest reports: The call exec failed" in daemon.log)
    assert "BlockingIOError" not in daemon.log


def test_a_crash_is_reported_by_the_next_guest(isolated):
    daemon, box = isolated
    python(box, "from guest.state.failures import record_crash; record_crash(MemoryError())")
    daemon.containers(box)[0].stop()
    run(box, "true")
    wait_for(lambda: "its guest reports: The previous guest failed with MemoryError" in daemon.log)


def test_the_log_is_bounded_and_takes_every_kind_of_exception(monkeypatch, tmp_path):
    monkeypatch.setattr(failures, "CRASH_FILE", tmp_path / "none")
    for owner, name in (
        (threading, "excepthook"),
        (sys, "unraisablehook"),
        (logging.getLogger(), "handlers"),
    ):
        monkeypatch.setattr(owner, name, [] if name == "handlers" else getattr(owner, name))

    class Reader(asyncio.Queue):
        send = asyncio.Queue.put

    async def fail():
        raise KeyError("a secret")

    async def main():
        log, reader = failures.FailureLog(), Reader()
        asyncio.get_running_loop().call_soon(lambda: 1 / 0)
        (thread := threading.Thread(target=int, args=["a secret"])).start()
        thread.join()
        await asyncio.wait([asyncio.create_task(fail()) for _ in range(150)])
        reading = asyncio.create_task(log.read(reader, {}))
        entries = [(await reader.get()).decode() for _ in range(failures.MAX_FAILURES + 1)]
        reading.cancel()
        return entries

    *entries, last = asyncio.run(main())
    assert {entry.partition(" at ")[0] for entry in entries} == {
        "A callback failed with ZeroDivisionError",
        "A thread failed with ValueError",
        "A background task failed with KeyError",
    }
    assert last.startswith("52 more entries") and "a secret" not in str(entries)
