"""Commands by id: never twice, and reading, signalling and feeding them."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import CommandInterruptedError, ConflictError, NotFoundError
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for


def finished(box, command_id):
    wait_for(lambda: box.command(command_id).state == "finished")
    return box.command(command_id)


def test_a_repeat_joins_or_replays(small):
    command = "echo x >> runs; sleep .5; cat runs; exit 5"
    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(lambda _: small.exec(command, id="once"), range(5)))
    cycle(small)
    results += [small.exec(command, id="once"), list(small.stream(command, id="once"))[-1]]
    assert {(result.exit_code, result.stdout) for result in results} == {(5, "x\n")}
    assert run(small, "cat runs") == "x\n"
    with fails(ConflictError, "id_conflict", "'once'"):
        small.exec("echo other", id="once")


def test_the_journal_keeps_both_ends_of_long_output(small):
    whole = small.exec("seq 100000", id="long")
    assert small.exec("seq 100000", id="long") == whole
    small.stop()
    again = small.exec("seq 100000", id="long")
    assert again.truncated and again.stdout.startswith("1\n2\n") and again.stdout.endswith("\n100000\n")


def test_the_journal_forgets_after_a_day(small):
    run(small, "echo x >> runs", id="old")
    small.stop()
    run(small, "touch -t 200001010000 /.sandboxd/commands/*")
    small.stop()
    run(small, "true")
    with fails(NotFoundError, "command_not_found"):
        small.command("old")


def test_a_command_cut_off_by_a_stop(small):
    command = "trap 'echo tidied > note; exit' TERM; echo x >> runs; echo up; sleep 100 & wait"
    events = small.stream(command, id="cut")
    assert [next(events).type, next(events).type] == ["start", "stdout"]
    cycle(small)
    with fails(CommandInterruptedError, "interrupted"):
        list(events)
    with fails(CommandInterruptedError, "interrupted"):
        small.exec(command, id="cut")
    assert (small.command("cut").state, small.command("cut").stdout) == ("interrupted", "up\n")
    assert run(small, "cat runs note") == "x\ntidied\n"


def test_a_command_cut_off_with_its_container(daemon, small):
    for end in ("kill", "remove"):
        events = small.stream("echo up; sleep 100")
        assert [next(events).type, next(events).type] == ["start", "stdout"]
        [container] = daemon.containers(small)
        container.kill() if end == "kill" else container.remove(force=True)
        with fails(CommandInterruptedError, "interrupted"):
            list(events)


def test_a_command_cut_off_by_a_delete(small):
    events = small.stream("sleep 100")
    next(events)
    small.delete()
    with fails(CommandInterruptedError, "interrupted", "deleted"):
        list(events)


def test_a_stream_goes_on_across_a_broken_link(small):
    events = list(small.stream("echo x >> runs; seq 1000; kill -9 -1; seq 1001 2000; cat runs"))
    assert "".join(e.data for e in events if e.type == "stdout").split() == [*map(str, range(1, 2001)), "x"]


@pytest.mark.slow
def test_a_command_outlasts_any_number_of_broken_links(small):
    assert run(small, "for n in $(seq 9); do sleep 1.5; kill -9 -1; done; echo $n") == "9\n"


def test_input_with_offsets_arrives_once(small):
    started = small.spawn("cat", keep_stdin_open=True)
    for offset, data in ((0, "one "), (0, "one two "), (4, "two "), (8, "three")):
        small.write_stdin(started.id, data, offset=offset)
    with fails(ConflictError, "stdin_gap"):
        small.write_stdin(started.id, "x", offset=99)
    small.write_stdin(started.id, "", close=True)
    assert finished(small, started.id).stdout == "one two three"


def test_reading_and_signalling(box):
    started = box.spawn("trap 'echo caught; exit 9' USR1; echo up; sleep 100 & wait")
    assert (started.state, started.exit_code) == ("running", None)
    wait_for(lambda: box.command(started.id).stdout == "up\n")
    box.signal(started.id, "SIGUSR1")
    ended = finished(box, started.id)
    assert (ended.exit_code, ended.stdout) == (9, "up\ncaught\n")
    assert box.signal(started.id).exit_code == 9
    with fails(NotFoundError, "command_not_found", "'nothing'"):
        box.signal("nothing")


def test_streamed_stdin(small):
    data = os.urandom(20 << 20)
    started = small.spawn("sha256sum", stdin="first", keep_stdin_open=True)
    small.write_stdin(started.id, data)
    small.write_stdin(started.id, iter([b"la", b"st"]), close=True)
    assert (
        finished(small, started.id).stdout.split()[0] == hashlib.sha256(b"first" + data + b"last").hexdigest()
    )
    with fails(ConflictError, "stdin_closed"):
        small.write_stdin(started.id, "more")
