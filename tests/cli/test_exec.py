import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.daemon import wait_for


def test_creates_once_and_exits_with_the_commands_code(cli, name):
    first = cli("exec", name, "--", "echo out; echo err >&2; exit 7", code=7)
    assert (first.stdout, first.stderr) == (b"out\n", f"sandboxd: Created sandbox {name}.\nerr\n".encode())
    assert cli("exec", name, "--", "true").stderr == b""


def test_several_words_are_never_read_by_a_shell(cli, small):
    assert cli("exec", small.name, "--", "echo", "$HOME;", "a  b", "--").stdout == b"$HOME; a  b --\n"
    assert b"no-such-program" in cli("exec", small.name, "--", "no-such-program", code=127).stderr


def test_options_end_where_the_command_starts(cli, small):
    ran = cli("exec", "-e", "A=1", small.name, "--cwd", "/tmp", "echo", "-u", "--json")
    assert ran.stdout == b"-u --json\n"


@pytest.mark.slow
def test_user_directory_variables_and_shell(cli, box):
    options = ("-u", "root", "--cwd", "/etc", "-e", "A=b=c")
    assert cli("exec", box.name, *options, "--", "echo $(id -un) $PWD $A").stdout == b"root /etc b=c\n"
    cli("exec", box.name, "--shell", "s", "--", "mkdir gone; cd gone; rmdir ../gone; export KEPT=1")
    after = cli("exec", box.name, "--shell", "s", "--", "echo $KEPT")
    assert after.stdout == b"1\n" and b"does not exist" in after.stderr


def test_bytes_pass_through_unchanged(cli, small):
    data = os.urandom(5 << 20)
    assert cli("exec", small.name, "--", "cat", input=data).stdout == data


def test_input_and_output_are_streams(cli, small):
    process = cli.start("exec", small.name, "--", "cat")
    for line in (b"one\n", b"two\n"):
        os.write(process.stdin.fileno(), line)
        assert process.stdout.readline() == line
    process.stdin.close()
    assert process.wait(60) == 0


def test_input_that_never_comes_or_never_ends_does_not_hold_it(cli, small):
    assert cli.start("exec", small.name, "--", "true").wait(60) == 0
    with open("/dev/zero") as endless:
        process = cli.start("exec", small.name, "--", "head -c 3", stdin=endless)
    assert process.communicate(timeout=60) == (b"\0\0\0", b"") and process.returncode == 0


def test_no_stdin_leaves_the_input_to_the_next_program(cli, small, tmp_path):
    (tmp_path / "input").write_text("mine")
    with open(tmp_path / "input") as file:
        assert cli("exec", small.name, "--no-stdin", "--", "cat", stdin=file).stdout == b""
        assert file.read() == "mine"


@pytest.mark.slow
def test_closed_stdin_is_empty(cli, small):
    command = ["sh", "-c", '"$0" -m sandboxd exec "$1" -- wc -c <&-', sys.executable, small.name]
    assert subprocess.check_output(command, env=cli.env, timeout=60).strip() == b"0"


def test_a_terminal_is_passed_on(cli, small):
    master, slave = pty.openpty()
    with open(master, "wb", 0) as keyboard, open(slave, "rb") as terminal:
        keyboard.write(b"typed\n\x04")
        assert cli("exec", small.name, "--", "cat", stdin=terminal).stdout == b"typed\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_signals_reach_the_command(cli, small, number):
    script = f"trap 'echo caught; exit 9' {int(number)}; echo up; while :; do sleep .1; done"
    process = cli.start("exec", small.name, "--", script)
    assert process.stdout.readline() == b"up\n"
    process.send_signal(number)
    assert process.wait(60) == 9 and process.stdout.read() == b"caught\n"


def test_the_third_ctrl_c_kills(cli, small):
    script = "trap 'echo caught' INT; echo up; while :; do sleep .1; done"
    process = cli.start("exec", small.name, "--", script)
    for line in (b"up\n", b"caught\n", b"caught\n"):
        assert process.stdout.readline() == line
        process.send_signal(signal.SIGINT)
    assert process.wait(60) == 137


def test_a_closed_stdout_ends_the_command_quietly(cli, small):
    process = cli.start("exec", small.name, "--id", "flood", "--", "yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert process.wait(60) == 141 and process.stderr.read() == b""
    wait_for(lambda: small.command("flood").state == "finished")


@pytest.mark.slow
def test_timeouts_and_lack_of_memory_are_named(cli, box):
    assert b"timed out" in cli("exec", box.name, "--timeout", ".2", "--", "sleep", "600", code=137).stderr
    box.update(memory_mb=128)
    assert b"out of memory" in cli("exec", box.name, "--", "python3", "-c", "b'x' * 2**30", code=137).stderr


@pytest.mark.slow
def test_a_repeated_id_replays_and_says_what_it_skipped(cli, small):
    words = (
        "exec",
        small.name,
        "--id",
        "once",
        "--max-output",
        "4",
        "--",
        "echo x >> /ran; printf 0123456789",
    )
    assert cli(*words).stdout == b"0123456789"
    again = cli(*words)
    assert again.stdout == b"0189" and b"Skipped 6 bytes of stdout" in again.stderr
    assert small.read_file("/ran") == b"x\n"


def test_json_holds_the_result(cli, small):
    result = json.loads(cli("exec", small.name, "--json", "--", "cat; exit 3", input=b"hi", code=3).stdout)
    assert (result["stdout"], result["exit_code"]) == ("hi", 3)


@pytest.mark.slow
def test_a_background_command_is_written_to_read_and_signalled(cli, small):
    started = cli("exec", small.name, "--background", "--stdin", "--", "cat; echo end; sleep 600")
    command = started.stdout.decode().strip()
    cli("command", "write", small.name, command, "--close", input=b"\xff\n")
    wait_for(lambda: "end" in small.command(command).stdout)
    shown = cli("command", "show", small.name, command)
    assert shown.stdout == b"\xff\nend\n" and b"is running" in shown.stderr
    cli("command", "signal", small.name, command, "kill")
    wait_for(lambda: small.command(command).state == "finished")
    assert json.loads(cli("command", "show", small.name, command, "--json").stdout)["exit_code"] == 137


def test_our_own_failures_have_a_code_of_their_own(cli, small):
    assert b"nobody-here" in cli("exec", small.name, "-u", "nobody-here", "--", "true", code=125).stderr
    assert b"not a sandbox name" in cli("exec", "a/b", "--", "true", code=125).stderr
    assert b"--timeout" in cli("exec", small.name, "--timeout", "soon", "--", "true", code=2).stderr
