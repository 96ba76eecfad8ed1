"""A deadline ends a sandbox's run, even if it is in use."""

import pytest

from sandboxd import CommandInterruptedError, NotFoundError, ServerError
from tests.support.boxes import end_reasons, refusing_writes, run, wait_until_paused, wait_until_stopped
from tests.support.daemon import wait_for


def exists(daemon, box):
    return box.name in [info.name for info in daemon.client.sandboxes(prefix=box.name)]


def test_each_action(daemon, small):
    run(small, "echo kept > /note")
    assert small.set_deadline(0, "stop").deadline.action == "stop"
    wait_until_stopped(small)
    assert end_reasons(small) == ["deadline"] and small.clear_deadline().deadline is None
    busy = small.spawn("sleep 1234").id
    small.set_deadline(0)
    wait_until_paused(small)
    assert small.set_deadline(600).deadline.at is None
    assert run(small, "cat /note") == "kept\n" and small.command(busy).state == "running"
    events = small.stream("sleep 1234")
    assert next(events).pid > 1
    small.set_deadline(0, "delete")
    with pytest.raises((CommandInterruptedError, NotFoundError)):
        list(events)
    assert not exists(daemon, small)


def test_a_wake_renews_the_deadline_but_never_to_delete(daemon, small):
    small.stop()
    small.set_deadline(600, "delete")
    run(small, "true")
    first = small.info().deadline
    assert first.at and not first.renewed
    assert small.fork(f"{small.name}-fork").info().deadline is None
    small.pause()
    daemon.sql(
        "UPDATE sandboxes SET deadline = :it WHERE name = :name",
        name=small.name,
        it=first.model_copy(update={"seconds": 1}).model_dump_json(),
    )
    run(small, "true")
    wait_until_paused(small)
    assert small.info().deadline.renewed


def test_time_before_the_deadline_does_not_count_as_unused(daemon, small, name):
    small.set_deadline(600)
    small.update(delete_after=0.1)
    witness = daemon.client.sandbox(f"{name}-witness", wake=False, delete_after=1)
    wait_for(lambda: not exists(daemon, witness))
    assert exists(daemon, small)
    small.clear_deadline()
    wait_for(lambda: not exists(daemon, small))


def test_a_deadline_outlasts_the_daemon_and_a_crash_deletes_nothing(new_daemon):
    daemon = new_daemon().start()
    due, crashed = (daemon.client.sandbox(name, idle_timeout=None) for name in ("due", "crashed"))
    crashed.set_deadline(600, "delete")
    crashed.pause()
    [container] = daemon.containers(crashed)
    due.set_deadline(2, "stop")
    daemon.kill()
    container.kill()
    daemon.start()
    for box in (due, crashed):
        wait_until_stopped(daemon.client.sandbox(box.name, create=False))


def test_a_failed_stop_of_a_paused_sandbox_does_not_bring_back_its_deletion(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("kept")
    box.spawn("trap 'echo last > /words' TERM; sleep 1234 & wait")
    box.set_deadline(600, "delete")
    passed = box.pause().deadline.model_copy(update={"at": box.info().created_at})
    daemon.sql("UPDATE sandboxes SET deadline = :it", it=passed.model_dump_json())
    with refusing_writes(daemon.store), pytest.raises(ServerError):
        box.stop()
    wait_until_paused(box)
    assert end_reasons(box) == [None, "stopped"] and run(box, "cat /words") == "last\n"
