"""`deadline`, `file watch` and `e2b-env`."""

import shlex

import httpx2

from tests.support.boxes import run


def test_deadline(cli, small):
    assert "stop at " in cli.text("deadline", small.name, "30m", "--action", "stop")
    assert small.info().deadline.seconds == 1800
    small.stop()
    assert "stop 30 minutes after its next wake" in cli.text("show", small.name)
    assert "none" in cli.text("deadline", small.name, "never") and small.info().deadline is None


def test_watch(cli, small):
    watching = cli.start("file", "watch", f"{small.name}:/tmp")
    assert b"Watching" in watching.stderr.readline()
    run(small, "mkdir /tmp/$(printf 'a\\033b')")
    assert watching.stdout.readline() == b"create a\\x1bb\n"


def test_e2b_env(cli):
    variables = dict(shlex.split(line)[1].split("=") for line in cli.text("e2b-env").splitlines())
    assert variables["E2B_API_URL"] == variables["E2B_SANDBOX_URL"] and variables["E2B_API_KEY"].startswith(
        "e2b_"
    )
    headers = {"x-api-key": variables["E2B_API_KEY"]}
    assert (
        httpx2.get(f"{variables['E2B_API_URL']}/snapshots", headers=headers, trust_env=False).status_code
        == 200
    )
