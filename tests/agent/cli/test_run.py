"""`sandbox-agent run`, as a process of its own."""

import json
import os
import re
import signal
import sys

import pytest

from sandbox_agent import Conversations
from tests.support import images
from tests.support.daemon import free_port, wait_for
from tests.support.model import Reply, bash, thinking


def test_an_agent_finds_the_computer_as_it_was_left(cli, model, new_daemon):
    daemon = new_daemon(image=images.default()).start()
    box = daemon.client.sandbox("nico")
    box.write_file("/usr/local/bin/greet", "#!/bin/sh\necho hello from greet\n", mode=0o755, user="root")
    box.exec("rm /etc/debian_version", user="root").check()
    box.exec("echo remember > note; export COLOUR=teal", shell="work").check()
    box.update(idle_timeout=1)
    wait_for(lambda: box.info().state == "stopped", timeout=300)
    assert next(box.sessions()).end_reason == "idle"
    box.update(idle_timeout=300)
    box.stop(evict=True)
    assert daemon.containers(box) == []
    daemon.restart()

    model.script(bash("greet; test -e /etc/debian_version || echo gone; cat note; echo $COLOUR"), "All here.")
    process = cli(daemon, "run", "nico", "What is here?", "--shell", "work")
    out, err = process.communicate()
    assert (process.returncode, out) == (0, "All here.\n"), err
    assert model.results[0]["content"] == "hello from greet\ngone\nremember\nteal\n[Exit code 0.]"
    assert box.info().session.origin == "restored"
    assert "Created" not in err


@pytest.mark.slow
def test_it_creates_the_sandbox_and_shows_the_work_as_inert_text(cli, model, daemon, name):
    tricks = "[bold]b[/bold] [/oops] :smile: \x1b]0;title\x07 \x9b2J"
    command = r"printf '[red]%s\033[2J\n' live; until [ -e go ]; do sleep .05; done; seq 9999"
    model.script(Reply(thinking(f"Thinking {tricks}"), bash(command)), tricks)
    process = cli(daemon, "run", name, "Go.", FORCE_COLOR="1", TERM="xterm")
    err = ""
    while "[red]live" not in err:  # shown while the command is still running
        line = process.stderr.readline()
        assert line, err
        err += line
    daemon.client.sandbox(name).write_file("go", "")
    err += process.stderr.read()
    shown = r"[bold]b[/bold] [/oops] :smile: \x1b]0;title\x07 \x9b2J"
    assert (process.stdout.read(), process.wait()) == (f"{shown}\n", 0)
    err = re.sub(r"\x1b\[[\d;]*m", "", err)  # our own colours
    for part in (f"Created sandbox {name}", f"Thinking {shown}", f"$ {command}", r"live\x1b[2J", "not shown"):
        assert part in err
    assert "\x1b" not in err and "\n9999\n" not in err


def test_json_and_a_limit(cli, model, daemon, small):
    model.script(Reply("Starting.", bash("echo hi")))
    options = ["--json", "--max-rounds", "1", "--max-time", "300", "--model", "claude-haiku-5-5"]
    process = cli(daemon, "run", small.name, "Go.", *options)
    out, err = process.communicate()
    result = json.loads(out)
    assert (process.returncode, result["status"]) == (1, "max_rounds") and "not finished" in result["text"]
    assert result["conversation"] and result["usage"]["output_tokens"] == 5
    assert result["usage"]["cost"] > 0 and result["usage"]["cache_read_ratio"] == 100 / 110
    assert "Stopped (max_rounds)" in err
    assert model.requests[0]["model"] == "claude-haiku-5-5"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_ends_the_run_and_its_command(cli, model, daemon, small, number):
    model.script(bash("sleep 611"))
    process = cli(daemon, "run", small.name, "Go.", "--json")
    wait_for(lambda: "sleep 611" in small.exec(["ps"]).stdout)
    process.send_signal(number)
    out, err = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (130, "interrupted"), err
    assert "sleep 611" not in small.exec(["ps"]).stdout


@pytest.mark.parametrize(
    ("env", "flags", "advice"),
    [
        ({"ANTHROPIC_API_KEY": None}, [], "Set ANTHROPIC_API_KEY"),
        ({"ANTHROPIC_API_KEY": "pasted\u2026"}, [], "stray characters"),
        ({"SANDBOXD_URL": "http://127.0.0.1:{port}"}, [], "sandboxd serve"),
        ({}, ["--model", "local-model"], "--price"),
        ({}, ["--agent", "absent:agent"], "Cannot load absent:agent"),
        ({}, ["--agent", "app:agent", "--ask"], "--ask does not go with --agent"),
        ({}, ["--attach", "absent.png"], "Cannot attach absent.png"),
        ({}, ["--max-cost", "1,5"], "--max-cost takes a number"),
    ],
)
def test_what_is_missing_gets_one_line(cli, daemon, name, env, flags, advice):
    env = {key: value and value.format(port=free_port()) for key, value in env.items()}
    process = cli(daemon, "run", name, "Go.", *flags, **env)
    out, err = process.communicate()
    assert (process.returncode, out, err.count("\n")) == (1, "", 1), err
    assert advice in err
    assert list(daemon.client.sandboxes(prefix=name)) == []


def test_a_wrong_key_gets_one_line(cli, model, daemon, small):
    process = cli(daemon, "run", small.name, "Go.", ANTHROPIC_API_KEY="wrong")
    _, err = process.communicate()
    assert (
        process.returncode == 1
        and "Check ANTHROPIC_API_KEY" in err.splitlines()[0]
        and "Traceback" not in err
    )
    assert model.refusals.pop() == "invalid API key"


@pytest.mark.slow
def test_approve_undo_list_and_delete(cli, model, daemon, small):
    def call(*words):
        out, err = (process := cli(daemon, *words)).communicate()
        assert "Traceback" not in err, err
        return process.returncode, out

    model.script(bash("touch /made"), "Made.")
    price = ("--model", "claude-opus-5-6", "--price", "1,2")
    flags = ("--ask", "--tool", "task", "--conversation", "c", "--json", *price)
    out, err = (process := cli(daemon, "run", small.name, "Make [it].", *flags)).communicate()
    code, hint = process.returncode, re.search("Answer with: (.*)", err)[1]
    [waiting] = json.loads(out)["pending"]
    assert (code, waiting["input"]) == (1, {"command": "touch /made"})
    assert hint.endswith(
        f"run {small.name} {' '.join(price)} --tool task --ask --conversation c --approve CALL"
    )
    assert call(*hint.split()[1:-1], waiting["id"]) == (0, "Made.\n")
    assert re.search(r"c +\S+ +completed +1 +\$0.0001 .* Make \[it\].", call("conversations", "list")[1])
    assert call("conversations", "show", "c") == (0, "> Make [it].\n$ touch /made\nMade.\n")
    code, out = call("undo", "c")
    assert code == 0 and "remove  /made" in out and "outside the sandbox" in out
    assert call("conversations", "rm", "c")[0] == 0 and Conversations().list() == []


def test_piped_input_reaches_an_agent_of_your_own(cli, model, daemon, idle_box, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from sandbox_agent import Agent\nagent = Agent(instructions='Be odd.')"
    )
    model.script("The disk.")
    process = cli(
        daemon,
        "run",
        idle_box.name,
        "Why?",
        "--agent",
        "mine:agent",
        PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]),
    )
    out, err = process.communicate("error: disk full\n")
    assert out == "The disk.\n", err
    assert "error: disk full" in model.told and "Be odd." in model.system
