"""`sandboxd exec` goes on when the daemon restarts under it."""

import os
import socket
from contextlib import ExitStack

import pytest

from sandboxd import Client, CommandInterruptedError, NotFoundError
from tests.cli.conftest import Cli
from tests.support.proxy import Proxy


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_exec_joins_its_command_again(new_daemon, tmp_path, end):
    daemon = new_daemon().start()
    daemon.client.sandbox("a")
    # The last output is far more than the guest keeps, so it arrives only if the command waits for us.
    script = "echo run >> /runs; read a; echo $a; read b; echo $b; cat; cat /runs; seq 500000; exit 7"
    with ExitStack() as stack:
        process = Cli(daemon.env, tmp_path, stack).start("exec", "a", "--max-output", 1000, "--", script)
        os.write(process.stdin.fileno(), b"before\n")
        assert process.stdout.readline() == b"before\n"
        getattr(daemon, end)()
        os.write(process.stdin.fileno(), b"during\n")
        daemon.start()
        assert process.stdout.readline() == b"during\n"
        stdout, stderr = process.communicate(b"after\n", timeout=120)
    assert (process.returncode, stderr) == (7, b"")
    assert stdout.decode().split() == ["after", "run", *map(str, range(1, 500001))]


def test_a_command_that_was_lost_with_its_container_does_not_run_again(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", snapshot_interval=None)
    events = box.stream("touch /ran; echo up; sleep 600")
    assert [next(events).type, next(events).type] == ["start", "stdout"]
    [container] = daemon.containers(box)
    daemon.kill()
    container.remove(force=True)
    daemon.start()
    with pytest.raises(CommandInterruptedError):
        next(events)
    with pytest.raises(NotFoundError):
        box.stat("/ran")


def test_a_stream_that_breaks_before_its_first_line_waits_for_the_daemon(daemon, small):
    proxy = Proxy(socket.AF_INET, ("127.0.0.1", daemon.settings["port"]))
    box = Client(f"http://127.0.0.1:{proxy.port}", daemon.token, retries=1).sandbox(small.name)
    attempts = []

    def cut_three(data):
        attempts.extend([data] if b"/exec" in data else [])
        return len(attempts) <= 3

    proxy.inspect = cut_three
    assert [event.type for event in box.stream("echo hi")] == ["start", "stdout", "exit"]
    proxy.down()
