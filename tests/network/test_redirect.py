"""Every program has the network without the proxy variables, and cannot get around the policy."""

import json

import pytest

from tests.support import images
from tests.support.boxes import cycle, python, run
from tests.support.daemon import wait_for
from tests.support.sites import ONLY_SITES

RESET = ("ECONNRESET", "EPIPE")
# Defines `reach`, which says how an HTTP request to an address ends.
REACH = """
import errno, socket, sys
def reach(host, port, prepare=lambda connection: None):
    try:
        with socket.socket() as connection:
            connection.settimeout(30)  # the guest would give up after 60 s
            prepare(connection)
            connection.connect((host, int(port)))
            connection.sendall(b"GET /echo/ HTTP/1.0\\r\\n\\r\\n")
            return connection.recv(12).decode() or "closed"
    except OSError as error:
        return errno.errorcode.get(error.errno, "timeout")
"""
LOOK_UP = """
import socket
def look_up(name, server):
    question = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    with socket.socket(type=socket.SOCK_DGRAM) as connection:
        connection.connect((server, 53))
        connection.send(b"id\\1\\0\\0\\1" + bytes(6) + question + b"\\0\\0\\1\\0\\1")
        answer = connection.recv(512)
    return socket.inet_ntoa(answer[-4:]) if answer[7] else f"error {answer[3] & 15}"
"""


@pytest.fixture
def small(daemon, name):
    return daemon.client.sandbox(name, image=images.busybox(), network=ONLY_SITES)


def test_a_local_server_does_not_answer_for_an_outside_host(small):
    run(small, "mkdir -p /www/echo; echo local > /www/echo/index.html; httpd -p 80 -h /www; httpd -p 443")
    outside, inside = run(small, "env -i wget -qO- plain.test/echo/; echo; wget -qO- localhost/echo/").split(
        "\n", 1
    )
    assert json.loads(outside)["path"] == "/echo/" and inside == "local\n"
    assert "proxy" not in run(small, "env").lower()


@pytest.mark.slow
def test_it_holds_in_a_kept_container_and_in_a_new_one(small):
    for stop in (small.stop, lambda: cycle(small)):
        stop()
        assert "/echo/" in run(small, "wget -qO- plain.test/echo/")
    assert [session.origin for session in small.sessions()] == ["restored", "restarted", "created"]


def test_a_literal_address_is_carried_and_judged(small):
    def reach(address):
        return python(small, f"{REACH}\nprint(reach({address!r}, 80))").strip()

    assert reach("192.0.2.1") in RESET
    small.update(network={"mode": "public"})
    assert reach("192.0.2.1") == "HTTP/1.1 200" and reach("192.0.2.2") in RESET
    private, allowed, unlisted = small.connections()
    assert (allowed.host, allowed.port, allowed.outcome) == ("192.0.2.1", 80, "allowed")
    assert "is a loopback address" in private.reason and "no rule in `network.allow`" in unlisted.reason


def test_root_cannot_get_around_the_policy(small, sites):
    small.update(network={"allow": ["plain.test:80", "unlisted.test"]})
    program = f"""{REACH}{LOOK_UP}
import json
unlisted = {sites.unlisted.server_port}
plain = look_up("plain.test", "127.0.0.53")
def from_loopback(connection): connection.bind(("127.0.0.1", 0))
def on_device(connection): connection.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
def attempt(action):
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
def flush_rules():
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12) as connection:
        from guest.system import netlink, redirect
        redirect.send_rules(connection)
        netlink.await_acks(connection, redirect._messages(12, ()))
print(json.dumps({{
    "allowed": [reach(plain, 80, way) for way in (lambda _: None, from_loopback, on_device)],
    "another server's answer": look_up("plain.test", "198.18.0.53") == plain,
    "other names": [look_up("site.test", server) for server in ("127.0.0.53", "198.18.0.53")],
    "another port": reach(plain, unlisted),
    "a private place": reach(look_up("unlisted.test", "127.0.0.53"), 80),
    "the host's loopback": [reach(host, unlisted) for host in ("127.0.0.1", "198.18.0.1")],
    "the guest's own port": reach("127.0.0.1", 7448),
    "udp": attempt(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", (plain, 80))),
    "raw": attempt(lambda: socket.socket(type=socket.SOCK_RAW, proto=6)),
    "nftables": attempt(flush_rules),
}}))
"""
    seen = json.loads(python(small, program))
    assert seen.pop("another port") in RESET and seen.pop("a private place") in RESET
    assert seen.pop("the guest's own port") in (*RESET, "closed")
    assert seen == {
        "allowed": ["HTTP/1.1 200"] * 3,
        "another server's answer": True,
        "other names": ["error 3"] * 2,
        "the host's loopback": ["ECONNREFUSED"] * 2,
        "udp": "ENETUNREACH",
        "raw": "EPERM",
        "nftables": "EPERM",
    }
    assert sites.unlisted.connections == 0


def test_a_saved_address_follows_the_new_policy(small):
    address = python(small, f"{LOOK_UP}\nprint(look_up('plain.test', '127.0.0.53'))").strip()
    assert "/echo/" in run(small, f"wget -qO- {address}/echo/")
    small.update(network={"mode": "none"})
    result = small.exec(f"wget -qO- {address}/echo/")
    assert result.notices == ["A connection to plain.test:80 was refused: `network.mode` is `none`."]


@pytest.mark.slow
def test_a_connection_waits_for_the_daemon_to_restart(new_daemon, sites):
    daemon = new_daemon(**sites.settings).start()
    box = daemon.client.sandbox("box", network=ONLY_SITES)
    command = box.spawn("until [ -e /go ]; do sleep 0.05; done; touch /began; wget -qO- plain.test/echo/")
    [container] = daemon.containers(box)
    daemon.kill()
    container.exec_run("touch /go")
    wait_for(lambda: container.exec_run("test -e /began").exit_code == 0)
    daemon.start()
    assert "/echo/" in box.wait(command.id).stdout and "proxy" not in run(box, "env").lower()


def test_without_the_redirect_the_proxy_and_named_ports_work_and_the_caller_is_told(new_daemon, sites):
    daemon = new_daemon(**sites.settings, egress_redirect=False).start()
    box = daemon.client.sandbox("box", network={"allow": ["plain.test:80", "plain.test:5432"]})
    assert "/echo/" in (proxied := box.exec("wget -qO- plain.test/echo/")).stdout and proxied.notices == []
    direct = box.exec("env -i wget -qO- plain.test:5432/echo/")
    assert "/echo/" in direct.stdout and "only on these ports: 80, 443, 5432." in direct.notices[0]
    assert "A lookup of site.test was refused" in box.exec("env -i wget -qO- site.test").notices[0]
    assert daemon.helpers() == []

    box.stop()
    taken = box.exec("httpd -p 5432; env -i wget -qO- plain.test:5432")
    assert "bad address" in taken.stderr and "a server in the sandbox has port 5432" in taken.notices[-1]
