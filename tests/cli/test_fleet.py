"""The commands for templates, upgrades, many sandboxes, defaults and events."""

import json
from contextlib import ExitStack

import pytest

from tests.cli.conftest import Cli
from tests.service.fleet.conftest import _fleet, fleet  # noqa: F401
from tests.support import images
from tests.support.daemon import free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def cli(fleet, tmp_path):  # noqa: F811
    with ExitStack() as stack:
        yield Cli(fleet.env, tmp_path, stack)


def test_a_template_is_built_rebuilt_and_its_sandboxes_upgraded(cli, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {images.busybox()}\nCOPY version /version\n")
    (tmp_path / "version").write_text("1\n")
    (tmp_path / "set up.sh").write_bytes("\ufeff#!/bin/sh\r\necho café > /made\r\necho working".encode())
    build = (
        "template",
        "build",
        "app",
        "-f",
        "Dockerfile",
        "--script",
        "set up.sh",
        "--allow",
        "example.com",
    )
    built = cli(*build, "--run", "echo more >> /made")
    assert b"COPY version" in built.stderr and b"working\n" in built.stderr
    assert cli.paste(built.stdout.decode()) == "Created NAME.\n"
    assert cli.json("show", "NAME")["network"]["allow"] == ["example.com"]
    assert cli.text("exec", "NAME", "--", "cat /made; echo mine > /version") == "café\nmore\n"
    failed = cli("template", "build", "app", "--run", "echo why; exit 3", code=1).stderr
    assert failed.count(b"why") == 1 and b"exit code 3" in failed

    (tmp_path / "version").write_text("2\n")
    cli(*build)
    assert "(outdated)" in cli.text("ls")
    assert "yours kept  /version" in cli.text("upgrade", "NAME", "--dry-run")
    done = cli.text("upgrade", "--prefix", "NA")
    assert "(outdated)" not in cli.text("ls") and "already has" in cli.text("upgrade", "NAME")
    cli.paste(done)
    assert "(outdated)" in cli.text("show", "NAME")
    assert b"either names" in cli("upgrade", code=2).stderr

    cli("template", "create", "copy", "--snapshot", "NAME", "--delete-after", "7d")
    assert cli.json("template", "show", "copy")["settings"]["delete_after"] == 7 * 86400
    cli("token", "create", "user", "--template", "app", "--max-running", "2")
    changed = cli.json("token", "update", "user", "--template", "copy", "--max-running", "none")
    assert (changed["templates"], changed["max_running"]) == (["app", "copy"], None)
    cli("template", "rm", "app")
    assert [line.split()[0] for line in cli.text("template", "list").splitlines()] == ["NAME", "copy"]


def test_many_sandboxes_and_their_events(cli):
    cli("defaults", "set", "-l", "team=x", "--network", "none")
    assert cli.json("defaults", "unset", "network") == {"labels": {"team": "x"}}
    closed = f"http://127.0.0.1:{free_port()}"
    assert cli.text("webhook", "set", "hook", closed, "--type", "sandbox.deleted").startswith("whsec_")
    cli("create", "many-a", "--service", "web=exit 1")
    cli("create", "many-b", "--no-wake")
    following = cli.start("events", "-f", "--json", "--limit", "1", "--sandbox", "many-b")
    assert json.loads(following.stdout.readline())["type"] == "sandbox.created"
    wait_for(lambda: "running (web failing)" in cli.text("ls", "--sort", "last-used"))

    assert cli.text("rm", "-l", "team", "--dry-run").count("Would delete") == 2
    assert cli.text("rm", "many-b", "--dry-run") == "Would delete many-b, never used.\n"
    assert cli.text("rm", "--unused-for", "1d") == ""
    cli("create", "many-c", "--no-persistent")
    assert "Would delete many-c (not persistent)" in cli.text("stop", "-l", "team=x", "--dry-run")
    assert cli.text("stop", "-l", "team=x") == "Stopped many-a.\nDeleted many-c (not persistent).\n"
    assert b"given twice" in cli("rm", "-l", "team=y", "-l", "team=x", code=2).stderr
    assert b"--type: " in cli("events", "--type", "nonsense", code=1).stderr
    assert b"either names" in cli("rm", "many-a", "-l", "team", code=2).stderr
    assert cli.text("rm", "--older-than", "0") == "Deleted many-a.\nDeleted many-b.\n"
    assert json.loads(following.stdout.readline())["type"] == "sandbox.deleted"
    assert "service=web exit_code=1" in cli.text("events", "--sandbox", "many-a", "--type", "service.failing")
    assert cli.json("webhook", "list")[0]["pending"] == 3
