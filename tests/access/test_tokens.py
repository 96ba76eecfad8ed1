"""A token's life, and what ends with it."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from sandboxd import Client, ConflictError, InvalidRequestError, NotFoundError, UnauthorizedError
from sandboxd.config import Config
from sandboxd.daemon import serve
from tests.support.boxes import fails, run
from tests.support.browsing import visitor
from tests.support.daemon import wait_for


def test_from_making_to_revoking(daemon, issue):
    operator, holder = daemon.client, issue("a", "b-*")
    assert operator.whoami().operator and not holder.client.whoami().operator
    assert operator.token(holder.name) in list(operator.tokens())
    [row] = daemon.sql("SELECT * FROM tokens WHERE name = :name", name=holder.name)
    assert hashlib.sha256(holder.value.encode()).hexdigest() in row
    assert holder.value[-48:] not in str(row) + daemon.http.get("/tokens").text + daemon.log
    with fails(ConflictError, "name_taken"):
        operator.create_token(holder.name)
    with fails(UnauthorizedError, "unauthorized", "wrong"):
        Client(daemon.url, holder.value[:-48] + "0" * 48).whoami()

    operator.expire_token(holder.name)
    with fails(UnauthorizedError, "unauthorized", "expired at"):
        holder.client.whoami()
    operator.expire_token(holder.name, expires_in=None)
    assert holder.client.whoami().sandboxes == ["a", "b-*"]

    operator.revoke_token(holder.name)
    with fails(NotFoundError, "token_not_found"):
        operator.revoke_token(holder.name)
    issue("*", name=holder.name)
    with fails(UnauthorizedError, "unauthorized", "revoked"):
        holder.client.whoami()


@pytest.mark.parametrize(
    ("given", "naming"),
    [
        ({"name": "Operator"}, "daemon's own token"),
        ({"name": "a b"}, "`name`"),
        ({"sandboxes": []}, "`sandboxes`"),
        ({"sandboxes": "nico"}, "`sandboxes`"),
        ({"sandboxes": ["a*b*"]}, "one *"),
        ({"sandboxes": ["a?"]}, "one *"),
        ({"expires_in": -1}, "`expires_in`"),
    ],
)
def test_a_wrong_token_is_not_made(daemon, given, naming):
    with fails(InvalidRequestError, "invalid_request", naming):
        daemon.client.create_token(**{"name": "wrong", **given})


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_all_that_is_open_ends_with_it(daemon, issue, theirs, ending):
    holder = issue(theirs.name)
    box = holder.client.sandbox(theirs.name)
    slow = "#!/bin/sh\nprintf 'Content-Type: text/plain\\n\\nfirst'; sleep 600\n"
    box.write_file("/www/cgi-bin/slow", slow, mode=0o755)
    headers = {"authorization": f"Bearer {holder.value}"}
    with (
        ThreadPoolExecutor() as pool,
        box.attach(box.open_terminal().id) as terminal,
        visitor() as browser,
        browser.stream("GET", f"{theirs.preview.url}/cgi-bin/slow", headers=headers) as page,
    ):
        next(events := box.stream("sleep 600"))
        waiting = pool.submit(box.exec, "sleep 600", id=ending)
        wait_for(lambda: ending in [command.id for command in theirs.commands()])
        if ending == "revoked":
            daemon.client.revoke_token(holder.name)
        else:
            daemon.client.expire_token(holder.name, expires_in=0.2)
        for rest in (lambda: list(events), lambda: list(terminal), waiting.result):
            with fails(UnauthorizedError, "unauthorized", "during the call"):
                rest()
        with pytest.raises(httpx2.RemoteProtocolError):
            page.read()
    assert theirs.command(ending).state == "running"
    run(theirs, "killall sleep")


def test_the_command_line(cli, name):
    value = cli.text(
        "token", "create", name, "--sandbox", "ci-*", "--read-only", "--expires-in", "600"
    ).strip()
    assert cli.text("token", "show", env={"SANDBOXD_TOKEN": value}).startswith(
        f"{name} reads ci-*. Expires: 2"
    )
    assert "(expired)" in cli.text("token", "expire", name)
    assert name in cli.text("token", "list")
    assert b"no token named 'absent'" in cli("token", "revoke", "absent", name, code=1).stderr
    shown = cli("audit", "--token", "operator", "--since", "2020-01-31", "--limit", "1", "--json")
    [entry] = json.loads(shown.stdout)
    assert (entry["action"], entry["details"]["name"]) == ("revoke_token", name) and b"older" in shown.stderr


def test_a_limited_token_cannot_become_the_operators(tmp_path):
    with fails(InvalidRequestError, "invalid_config", "limited token"):
        serve(Config(data_dir=tmp_path, token=f"sandboxd_{'0' * 16}_{'0' * 48}"))
