"""The commands for the network, services and background work."""

import pytest

from tests.support import images, packages
from tests.support.browsing import visitor
from tests.support.sites import GIT_LOGIN, GIT_PASSWORD


@pytest.mark.slow
def test_from_a_tarball_to_a_link(cli, name, sites):
    sites.publish("page.tgz", packages.tar({"top/index.html": "page"}))
    flags = ["--image", images.busybox(), "--tarball", "http://plain.test/page.tgz", "--strip-components", 1]
    flags += ["--source-path", "/www", "--allow", "plain.test", "--disk-mb", 50]
    failure = cli("create", name, *flags, "--on-create", "printf 'one\\n\\033two'; false", code=1).stderr
    assert failure.endswith(b"It said:\none\n\\x1btwo\n")
    cli("create", name, *flags, "--service", "web=echo serving; httpd -f -p 80 -h /www")
    with visitor() as browser:
        assert browser.get(cli.text("expose", name, 80).strip()).text == "page"
    assert (
        "running" in cli.text("service", "list", name)
        and cli.text("service", "logs", name, "web") == "serving\n"
    )
    assert "plain.test:80  allowed" in cli.text("connections", name) and "of 50.0 MiB" in cli.text(
        "stats", name
    )
    edited = cli.json("update", name, "--allow", "*.example.com:443", "--disallow", "plain.test")
    assert edited["network"] == {"mode": "allowlist", "allow": ["*.example.com:443"], "peers": {}}


def test_secrets_come_from_stdin_or_a_variable(cli, daemon, name, sites):
    cli("create", name, "--secret", "site.test,X-Key=KEY", env={"KEY": "from a variable"})
    typed = f"\ufeff{GIT_PASSWORD}\r\n".encode()
    cli("secret", "set", name, "git", "--domain", "site.test", "--basic", "git", input=typed)
    daemon.client.sandbox(name).exec("curl -f https://site.test/echo/").check()
    headers = sites.requests[-1][1]
    assert (headers["x-key"], headers["authorization"]) == ("from a variable", GIT_LOGIN)
    assert cli.text("secret", "list", name).split()[3:6] == ["KEY", "site.test", "X-Key"]
    assert b"pasted" not in cli("create", name, "--secret", "site.test=pasted", code=2).stderr


def test_background_commands(cli, small):
    command = small.spawn("echo one; read go; echo two >&2; exit 6", keep_stdin_open=True)
    assert command.id in cli.text("command", "list", small.name)
    cli("command", "wait", small.name, command.id, "--timeout", 0.1, code=124)
    small.write_stdin(command.id, "\n")
    followed = cli("command", "follow", small.name, command.id, "--stdout-offset", 1, code=6)
    assert (followed.stdout, followed.stderr) == (b"ne\n", b"two\n")
