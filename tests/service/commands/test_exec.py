import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from sandboxd import CommandFailedError, ExitEvent, InvalidRequestError, OutputEvent, StartEvent
from tests.support.boxes import end_reasons, fails, run, wait_until_stopped
from tests.support.daemon import wait_for


def streamed(events, stream="stdout"):
    return "".join(event.data for event in events if event.type == stream)


def test_result(box):
    result = box.exec("echo out; echo err >/dev/stderr; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert not (result.timed_out or result.out_of_memory or result.truncated or result.notices)
    with fails(CommandFailedError, "command_failed", "exit code 3): err") as caught:
        result.check()
    assert caught.value.result is result


def test_options(box):
    assert run(box, ["printf", "%s|", "a b", "$HOME", "; ls"]) == "a b|$HOME|; ls|"
    assert run(box, "pwd; echo $A", cwd="/tmp", env={"A": "$(x) 'y'"}) == "/tmp\n$(x) 'y'\n"
    assert run(box, "mkdir sub; pwd") + run(box, "pwd", cwd="sub") == "/workspace\n/workspace/sub\n"
    assert run(box, "id -un; echo $HOME", user="root") == "root\n/root\n"
    assert run(box, ["id", "-G"], user="1234:5678") == "5678\n"
    assert run(box, "wc -c", stdin="é" * 500_000) == "1000000\n"
    data = os.urandom(300_000)
    assert box.exec(["cat"], stdin=data).stdout_bytes == data


def test_a_user_gets_none_of_the_guests_rights(box):
    status = run(box, ["grep", "-E", "^(Uid|Gid|Groups|CapPrm|CapEff)", "/proc/self/status"]).split()
    none = "0" * 16
    assert status == [
        "Uid:",
        *["1000"] * 4,
        "Gid:",
        *["1000"] * 4,
        "Groups:",
        "1000",
        "CapPrm:",
        none,
        "CapEff:",
        none,
    ]
    assert run(box, ["ls", "/proc/self/fd"]) == run(box, "ls /proc/self/fd") == "0\n1\n2\n3\n"
    with fails(InvalidRequestError, "invalid_path", "closed to sandbox"):
        box.exec("true", cwd="/root")


def test_bad_input_is_named(box):
    with fails(InvalidRequestError, "unknown_user", "'nemo'"):
        box.exec("true", user="nemo")
    with fails(InvalidRequestError, "unknown_user", "group 'crew'"):
        box.exec("true", user="root:crew")
    with fails(InvalidRequestError, "invalid_path", "/nowhere"):
        list(box.stream("true", cwd="/nowhere"))
    missing = box.exec(["no-such-program"])
    assert (missing.exit_code, missing.stderr) == (127, "no-such-program: command not found\n")


def test_a_background_process_holds_up_nothing(box):
    assert run(box, "mkfifo go; (read <go; echo late; touch ok) & echo up") == "up\n"
    assert run(box, "echo >go; until [ -e ok ]; do sleep .05; done; echo seen") == "seen\n"


@pytest.mark.parametrize(
    "command",
    [
        "(trap '' TERM; sleep 611) & timeout 612 sleep 612 & echo hi; sleep 611",
        "(setsid env -i sleep 611 &); sudo sleep 612 & echo hi; sleep 611",
    ],
)
def test_a_timeout_leaves_no_survivor(box, command):
    run(box, "sleep 500 &")
    result = box.exec(command, timeout=2)
    assert (result.stdout, result.timed_out, result.exit_code) == ("hi\n", True, 137)
    assert run(box, "ps -C sleep,timeout -o args=") == "sleep 500\n"


@pytest.mark.parametrize("shell", [None, "s"])
def test_text_is_bashs_to_read(box, shell):
    assert run(box, "cat <<EOF\nbody\nEOF", shell=shell) == "body\n"
    assert box.exec('echo "open', shell=shell).exit_code == 2
    assert run(box, "echo a # b", shell=shell) == "a\n"
    assert run(box, "echo @FD@ '\\1' $#", shell=shell) == "@FD@ \\1 0\n"
    assert run(box, "", shell=shell) == ""
    assert box.exec("\nnope", shell=shell).stderr == "bash: line 2: nope: command not found\n"
    assert run(box, f"echo {'x' * 300_000} | wc -c", shell=shell) == "300001\n"


def test_nothing_waits_for_a_person(box):
    assert run(box, "cat; read v; echo $?") == "1\n"
    assert run(box, "echo hello > f; rg hello") == run(box, ["rg", "hello"]) == "f:hello\n"
    commits = "commit refs/heads/m\ncommitter a <a@example.com> 0 +0000\ndata 0\n" * 200
    log = run(box, "git init -q -b m . && git fast-import --quiet && git log", stdin=commits)
    assert log.count("commit ") == 200


def test_a_character_split_between_writes(box):
    command = r"printf '\342\202'; sleep .3; printf '\254\377'"
    assert run(box, command) == streamed(box.stream(command)) == "€\ufffd"
    assert streamed(box.stream(r"printf 'a\342'")) == "a\ufffd"


def test_streamed_events(box):
    events = box.stream("echo one; read; echo two >&2", keep_stdin_open=True)
    start, first = next(events), next(events)
    assert isinstance(start, StartEvent) and isinstance(first, OutputEvent) and first.data == "one\n"
    box.write_stdin(start.id, "\n")
    *rest, end = events
    assert streamed(rest, "stderr") == "two\n"
    assert isinstance(end, ExitEvent) and (end.exit_code, end.stdout) == (0, "one\n")


@pytest.mark.slow
def test_huge_output_keeps_both_ends(daemon, name):
    box = daemon.client.sandbox(name, memory_mb=64)  # far too little to hold it
    result = box.exec("echo START; head -c 500M /dev/zero | tr '\\0' x; echo END")
    assert result.truncated and len(result.stdout) < (1 << 20) + 100
    assert result.stdout.startswith("START\nxx") and result.stdout.endswith("xxEND\n")
    assert f"[... {(500 << 20) + 10 - (1 << 20)} bytes omitted ...]" in result.stdout


def test_kept_output_never_fills_the_sandboxs_memory(daemon, name):
    box = daemon.client.sandbox(name, memory_mb=64)
    result = box.exec("yes | head -c 40M; yes | head -c 40M >&2", max_output=16 << 20)
    assert result.truncated and end_reasons(box) == [None]


def test_a_stalled_reader_does_not_hold_up_the_end(small):
    stalled = small.stream("yes", id="y", timeout=1)
    next(stalled)
    assert small.exec("yes", id="y").timed_out and small.command("y").state == "finished"
    assert list(stalled)[-1].timed_out


def test_a_stream_has_all_the_output(box):
    *events, end = box.stream("seq 1000000", max_output=100)
    assert streamed(events) == "".join(f"{n}\n" for n in range(1, 1000001))
    assert end.truncated


def test_a_cut_splits_no_character(box):
    result = box.exec("printf '😀%.0s' $(seq 100)", max_output=21)
    assert result.stdout == "😀😀\n[... 379 bytes omitted ...]\n😀😀"


@pytest.mark.slow
def test_every_call_gets_its_own_output(box):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: run(box, f"echo {n}"), range(500))) == [f"{n}\n" for n in range(500)]


def test_out_of_memory(daemon, name):
    box = daemon.client.sandbox(name, memory_mb=128)
    result = box.exec("python3 -c 'x = b\"x\" * (1 << 30)'")
    assert (result.exit_code, result.out_of_memory) == (137, True)
    killed = box.exec("kill -9 $$")
    assert (killed.exit_code, killed.out_of_memory) == (137, False)


@pytest.mark.parametrize("user", ["sandbox", "root"])
def test_the_guest_outlives_the_user(box, user):
    run(box, "echo kept > file")
    session = box.info().session
    for command in (
        "kill -9 -1",
        "pkill -f python",
        "pkill -9 -f sandboxd",
        "kill -INT 1; kill 1",
        "kill -STOP -1",
    ):
        box.exec(command, user=user)
        assert run(box, "cat file") == "kept\n"
    assert box.info().session == session


@pytest.mark.slow
def test_at_the_limit_of_processes(box):
    filler = (
        "import os, time\ntry:\n    while os.fork(): pass\n    time.sleep(600)\nexcept OSError: print('full')"
    )
    assert run(box, ["python3", "-c", filler]) == "full\n"
    assert run(box, "echo a | cat | tr a b") == "b\n"
    box.stop()
    assert run(box, "pgrep -c python3 || true") == "0\n"


@pytest.mark.slow
def test_a_quiet_minute_is_no_timeout(small):
    assert run(small, "sleep 70; echo ok", timeout=120) == "ok\n"


def test_orphans_are_reaped(box):
    for _ in range(50):
        run(box, "(sleep .1 &)")
    wait_for(lambda: box.exec("ps -C sleep").exit_code == 1)  # which would list zombies too


@pytest.mark.slow
def test_abandoned_streams_leak_nothing(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a")
    box.stop()  # so that the daemon has opened all that it will
    run(box, "true")
    [container] = daemon.containers(box)
    process, guest = psutil.Process(daemon.process.pid), psutil.Process(container.attrs["State"]["Pid"])
    baseline, guest_baseline = process.num_fds(), guest.num_fds()
    for _ in range(200):
        events = box.stream("echo first; head -c 4000000 /dev/zero; echo >> ended")
        assert next(events).type == "start" and next(events).type == "stdout"
        events.close()
    wait_for(lambda: box.exec("wc -l < ended").stdout == "200\n")  # no disconnect killed one
    wait_for(lambda: process.num_fds() <= baseline + 4 and guest.num_fds() <= guest_baseline + 5)
    box.update(idle_timeout=1)
    wait_until_stopped(box)
