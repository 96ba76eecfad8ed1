"""Guests that lie, flood or stall. Each fails with a named error, harms no other, and can be deleted."""

import itertools
import json
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandboxd import NotFoundError, UnavailableError
from sandboxd.guest.protocol.changes import CHUNK, pack
from sandboxd.guest.protocol.output import PIECE
from sandboxd.guest.protocol.wire import CREDIT, DATA, END, ERROR, HEADER, MAX_MESSAGE, WINDOW
from tests.fuzz.seeds import put
from tests.link.guest import ScriptedGuest, answer, frame, silence
from tests.support import images
from tests.support.boxes import cycle, fails, run, wait_until_stopped
from tests.support.daemon import Daemon, wait_for

FINISHED = {"state": "finished", "started_at": 0, "exit_code": 0, "duration": 0}
FILE = {"path": "/a", "size": 0, "mode": 0, "uid": 0, "gid": 0, "mtime": 0, "target": None}


def refusal(code):
    return lambda call: call.write(
        frame(ERROR, call.number, json.dumps({"code": code, "detail": "\ud800"}).encode())
    )


# The API request, the guest operation that it causes, and the guest's invalid reply.
NONSENSE = [
    ("POST /exec", "exec", answer({}, b"")),
    ("POST /exec", "exec", answer(FINISHED | {"exit_code": "none"}, b"")),
    ("POST /exec", "exec", answer(FINISHED | {"notices": 5}, b"")),
    ("POST /exec", "exec", answer(FINISHED, b"", PIECE.pack(7, 0))),
    ("POST /exec", "exec", answer(FINISHED, b"", PIECE.pack(0, 9) + b"a", PIECE.pack(0, 0) + b"b")),
    ("POST /exec", "exec", refusal("unauthorized")),
    ("GET /commands", "list_commands", answer({"items": [FINISHED | {"id": "\ud800"}]})),
    ("GET /commands", "list_commands", answer({"items": [], "last": "\ud800"})),
    ("GET /files/stat?path=a", "stat", answer(FILE | {"mtime": float("nan")})),
    ("GET /files/list", "list_files", answer({"items": 1, "last": None})),
    ("GET /stats", "stats", answer({"cpu": float("inf")})),
    ("GET /services", "list_services", answer({"items": [{"name": "../a", "state": "running"}]})),
    ("POST /snapshots", "capture", answer({}, *pack([put("/../../etc/passwd")]))),
    ("POST /snapshots", "capture", answer({}, *pack([put("/a", size=1), (["data", 0, 2], b"ab")]))),
    ("POST /snapshots", "capture", answer({}, *pack([(["gone", ""], b"")]))),
    ("POST /snapshots", "capture", answer({}, *pack([put("/a")]), *pack([put("/b")]))),
    ("POST /stop", "seal", answer({"sealed": "perhaps"})),
    ("POST /stop", "seal", refusal("sealed")),
    ("POST /stop", "capture", answer({}, b"\xff" * 9)),
]
BROKEN = [
    lambda call: call.write(HEADER.pack(DATA, call.number, MAX_MESSAGE + 1)),
    lambda call: call.write(frame(END, call.number, b"[" * 100_000)),
    lambda call: call.write(frame(DATA, call.number + 1000)),
    lambda call: call.write(frame(DATA, call.number, bytes(2 * WINDOW + 1))),
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("gullible"), image=images.busybox())
    try:
        yield daemon.start((sys.executable, Path(__file__).with_name("gullible.py")))
        assert "Traceback" not in daemon.log, daemon.log
    finally:
        daemon.close()


@pytest.fixture(scope="module")
def neighbour(daemon):
    return daemon.client.sandbox("neighbour")


@pytest.fixture
def scripted(daemon):
    guests = []

    def make(**options):
        guests.append(ScriptedGuest(daemon, uuid.uuid4().hex, **options))
        return guests[-1]

    yield make
    for guest in guests:
        guest.close()


def failure(daemon, guest, call, **options):
    method, path = call.split()
    options |= {"json": {"command": "true"}} if path == "/exec" else {}
    reply = daemon.http.request(method, f"/sandboxes/{guest.box.name}{path}", **options)
    assert reply.is_error, (call, reply.text)
    return reply.json()["code"], reply.json()["detail"]


def check_unharmed(box):
    run(box, f"echo {(word := uuid.uuid4().hex)} > /note")
    assert box.snapshot().id == box.info().snapshot and box.info().save_error is None
    assert run(box, "cat /note") == f"{word}\n"


def check_deleted(daemon, box):
    sandbox_id = box.info().id
    box.delete()
    assert not [container for container in daemon.containers() if sandbox_id in container.name]
    with fails(NotFoundError, "sandbox_not_found"):
        box.info()


def test_a_guest_that_lies(daemon, scripted, neighbour):
    guest = scripted()
    head = guest.box.snapshot().id
    for number, (call, op, lie) in enumerate(NONSENSE):
        guest.script = {op: lie}
        assert failure(daemon, guest, call)[0] == "guest_failed", number
    for lie in BROKEN:
        guest.script = {"capture": lie}
        code, detail = failure(daemon, guest, "POST /snapshots")
        assert code == "link_lost" and "broke the protocol" in detail
    assert guest.box.info().snapshot == head and "broke the protocol" in guest.box.info().save_error
    check_unharmed(neighbour)
    check_deleted(daemon, guest.box)


def test_a_guest_too_old_to_say_whether_it_is_idle_is_still_stopped(daemon, scripted):
    guest = scripted()
    guest.script = {"check_idle": refusal("guest_outdated")}
    guest.box.update(idle_timeout=0.1)
    wait_until_stopped(guest.box)
    assert guest.call_counts["check_idle"] and guest.box.info().save_error is None
    check_deleted(daemon, guest.box)


def test_a_guest_that_floods(daemon, scripted, neighbour):
    def endless_file(call):
        chunks = ((["data", at, CHUNK], bytes(CHUNK)) for at in itertools.count(0, CHUNK))
        for message in itertools.islice(pack(itertools.chain([put("/a", size=2**60)], chunks)), 3):
            call.send(message)

    def credit_without_reading(call):
        call.send(b"")
        endless_credit(call)

    def endless_credit(call):
        while True:
            call.write(frame(CREDIT, call.number, WINDOW.to_bytes(4)) * 10_000)

    def endless_output(call):
        call.send(b"")
        for at in range(0, 64 << 20, 1 << 20):
            call.send(PIECE.pack(0, at) + b"x" * (1 << 20))
            call.wait_for_credit()
        call.end(FINISHED)

    guest = scripted(disk_mb=2)
    guest.script = {"exec": endless_output, "capture": endless_file, "write_file": credit_without_reading}
    result = guest.box.exec("true", max_output=100)
    assert result.truncated and len(result.stdout) < 200
    assert failure(daemon, guest, "POST /snapshots")[0] == "snapshot_too_large"
    assert failure(daemon, guest, "PUT /files?path=a", content=bytes(64 << 20))[0] == "link_lost"

    guest.script = {"capture": endless_credit}
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(failure, daemon, guest, "POST /stop")
        wait_for(lambda: guest.call_counts["capture"] == 2)
        check_unharmed(neighbour)
        check_deleted(daemon, guest.box)
        assert stopping.result()[0] == "interrupted"


def test_a_guest_that_remembers_no_outcomes_is_not_asked_twice(daemon, scripted):
    """The scripted guest has no `guest_id`, like a guest of version 0.1."""
    guest = scripted()
    guest.script = {"delete_file": lambda call: guest.hang_up()}
    with fails(UnavailableError, "link_lost", "may have taken effect"):
        guest.box.delete_file("a")
    assert guest.call_counts["delete_file"] == 1


def test_a_guest_that_falls_silent(daemon, scripted):
    guest = scripted(timeouts={"quiet": 0.2, "answer": 2, "work": 0.3})
    guest.script = {"capture": silence, "stat": silence}
    for call in ("POST /snapshots", "GET /files/stat?path=a"):
        code, detail = failure(daemon, guest, call)
        assert code == "link_lost" and "silent for 0.3 s" in detail
    guest.script = {"exec": silence, "status": silence}
    code, detail = failure(daemon, guest, "POST /exec")
    assert code == "link_lost" and "did not answer within 2 s" in detail and "repeat it with the id" in detail
    check_deleted(daemon, guest.box)


@pytest.mark.slow
def test_stalled_guests_keep_nothing_from_the_others(daemon, scripted, neighbour):
    """The stalled guests are enough to fill every kind of slot, and their timeouts outlast the test."""
    with ThreadPoolExecutor(8) as pool:
        guests = list(pool.map(lambda _: scripted(timeouts={"answer": 3600, "work": 3600}), range(8)))
        for guest in guests:
            guest.script = {"capture": silence}
            guest.box.update(**{"snapshot_interval" if guest in guests[:4] else "idle_timeout": 1})
        wait_for(lambda: all(guest.call_counts["capture"] for guest in guests))

        head = neighbour.info().snapshot
        neighbour.update(snapshot_interval=1)
        run(neighbour, "echo unasked > /saved")
        wait_for(lambda: neighbour.info().snapshot != head)
        neighbour.update(snapshot_interval=None, idle_timeout=0.1)
        wait_until_stopped(neighbour)
        neighbour.update(idle_timeout=None)
        cycle(neighbour)
        assert run(neighbour, "cat /saved") == "unasked\n"

        late = scripted()
        for guest in guests:
            guest.script, guest.call_counts["status"] = {"status": silence}, 0
            guest.hang_up()
        wait_for(lambda: all(guest.call_counts["status"] for guest in guests))
        late.hang_up()
        wait_for(lambda: late.call_counts["configure"] == 2)  # by the reconciler, since nobody calls it

        queued = [pool.submit(daemon.http.get, f"/sandboxes/{guests[0].box.name}/stats") for _ in range(3)]
        check_deleted(daemon, guests[0].box)
        assert {reply.result().status_code for reply in queued} <= {404, 409}
