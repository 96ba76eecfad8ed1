"""Tests connections out of a sandbox: the proxy's protocols, the policy and the operator's settings."""

import hashlib
import json
import socket
import threading
from contextlib import suppress

import pytest

from sandboxd import InvalidRequestError, PermissionDeniedError
from tests.support import images, packages
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for
from tests.support.sites import BLOCK, ONLY_SITES

FETCH = "node -e 'fetch(\"https://site.test/echo/node\").then(r => r.json()).then(j => console.log(j.path))'"


@pytest.mark.parametrize("with_secret", [False, True])
def test_the_usual_tools_need_no_set_up(online, sites, with_secret):
    if with_secret:
        online.set_secret("key", domain="site.test", value="Bearer tools")
    sites.requests.clear()
    apt = packages.for_apt(sites)
    script = f"""
        set -e; cd $(mktemp -d)
        pip install -q --no-cache-dir --target . --index-url {packages.for_pip(sites)} greeting
        python3 -c 'import greeting; print(greeting.TEXT)'
        npm install -s --cache .cache --no-audit --registry {packages.for_npm(sites)} greeting
        node -e 'require("greeting")'
        sudo rm -rf /etc/apt/sources.list.d/*
        printf 'deb [trusted=yes] %s ./\\n' https://site.test{apt} http://plain.test{apt} > list
        sudo cp list /etc/apt/sources.list; sudo apt-get update -o APT::Update::Error-Mode=any >&2
        sudo apt-get install --reinstall greeting >&2; greeting
        {FETCH}
        python3 -c 'from urllib.request import *; print(urlopen("https://site.test/echo/").status)'
    """
    output = run(online, script).splitlines()
    assert output == ["hello from pip", "hello from npm", "hello from apt", "/echo/node", "200"]
    logins = {headers["authorization"] for _, headers in sites.requests if headers["host"] == "site.test"}
    assert logins == {"Bearer tools" if with_secret else None}


@pytest.mark.parametrize(
    "way",
    [
        "http://plain.test",
        "https://site.test",
        "-x 127.0.0.1:7449 http://plain.test",
        "-x 127.0.0.1:7449 https://site.test",
        "-x socks5h://127.0.0.1:7449 https://site.test",
    ],
)
def test_bytes_arrive_whole_both_ways(online, way):
    digest = hashlib.sha256(BLOCK * 20).hexdigest()
    output = run(
        online,
        f"curl -fsS {way}/megabytes/20 | tee /tmp/got | sha256sum; curl -fsS -T /tmp/got {way}/echo/up",
    )
    assert output.split()[0] == digest == json.loads(output.splitlines()[1])["sha256"]


def test_one_connection_to_the_proxy_serves_several_hosts_and_outlives_theirs(online, sites):
    program = """
import http.client, sys
proxy = http.client.HTTPConnection("127.0.0.1", 7449)
for url in sys.argv[1:]:
    proxy.request("GET", url, headers={"Host": "other.example.com", "Proxy-Authorization": "x"})
    answer = proxy.getresponse()
    print(answer.status, answer.read()[:9])
    while "hang-up" in url and open("/tmp/go").read() != "go": pass
"""
    run(online, ": > /tmp/go")
    urls = [
        "http://plain.test/echo/and-hang-up",
        "http://plain.test/echo/again?a=%20",
        "http://unlisted.test/",
    ]
    command = online.spawn(["python3", "-uc", program, *urls])
    wait_for(lambda: online.command(command.id).stdout)
    online.write_file("/tmp/go", "go")
    statuses = [line.split()[0] for line in online.wait(command.id).stdout.splitlines()]
    path, headers = sites.requests[-1]
    assert statuses == ["200", "200", "403"] and path == "/echo/again?a=%20"
    assert (headers["host"], headers["proxy-authorization"]) == ("plain.test", None)


def test_loopback_is_refused_in_every_spelling(online, sites, daemon):
    online.update(network={"mode": "public"})
    port = sites.unlisted.server_port
    hosts = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0.0.0.0 0 localhost [::1] [::ffff:127.0.0.1] [::]"
    program = """
import socket, sys
for place in sys.argv[1:]:
    for request in (f"CONNECT {place}", f"GET http://{place}/"):
        with socket.create_connection(("127.0.0.1", 7449)) as proxy:
            proxy.sendall(f"{request} HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n".encode())
            print(proxy.makefile().readline().strip())
"""
    places = [f"{host}:{port}" for host in hosts.split()] + [f"127.0.0.1:{daemon.settings['port']}"]
    answers = run(online, ["python3", "-c", program, "unlisted.test:80", *places]).splitlines()
    assert len(answers) == 2 * len(places) + 2 and sites.unlisted.connections == 0
    cause = "loopback address, and the daemon's setting SANDBOXD_EGRESS_ALLOW_PRIVATE"
    assert all(" 403 " in line and cause in line for line in answers), answers


@pytest.mark.slow
def test_a_refusal_names_its_rule_in_the_result_and_the_log(daemon, name):
    box = daemon.client.sandbox(name, network={"allow": ["plain.test:80", "closed.test"]})
    proxied = "curl -sx 127.0.0.1:7449 https://git.test"
    urls = "plain.test/echo/ https://other.test closed.test plain.test:81"
    result = box.exec(f"curl -sS {urls} >/dev/null; {proxied}")
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["(6)", "(56)", "(56)"]
    rule = "was refused: `network.mode` is `allowlist`, and no rule in `network.allow` matches it."
    assert "closed.test:80 was not reached: it did not accept a connection" in result.notices.pop(1)
    subjects = ["A lookup of other.test", "A connection to plain.test:81", "A connection to git.test:443"]
    assert result.notices == [f"{subject} {rule}" for subject in subjects]
    box.update(network={"mode": "none"})
    answer = run(box, "curl -sx 127.0.0.1:7449 plain.test")
    assert answer == "sandboxd: plain.test:80 was refused: `network.mode` is `none`.\n"
    assert box.exec("true").notices == []
    box.stop()
    assert [(each.host, each.port, each.outcome) for each in box.connections()][::-1] == [
        ("plain.test", 80, "allowed"),
        ("other.test", 0, "refused"),
        ("closed.test", 80, "failed"),
        ("plain.test", 81, "refused"),
        ("git.test", 443, "refused"),
        ("plain.test", 80, "refused"),
    ]
    [allowed] = box.connections(outcome="allowed")
    assert allowed.address == "127.0.0.1" and allowed.reason.startswith("`network.allow` has plain.test:80")
    assert box.info().state == "stopped"


def test_the_log_is_bounded_and_many_connections_take_turns(online):
    curl = "curl -sx 127.0.0.1:7449 -Z --parallel-immediate --parallel-max 300"
    output = run(online, f"{curl} 'http://n[1-1100].example.com/' | wc -l")
    assert output == "1100\n" and len(list(online.connections())) == 1000


def test_a_stalled_download_holds_up_nothing_and_a_new_policy_cuts_it(online, sites):
    sites.requests.clear()
    stalled = online.spawn("curl -s https://site.test/megabytes/9999 | sleep 999")
    waiting = online.spawn("curl -s https://other.test/never")
    wait_for(lambda: len(sites.requests) == 2)
    assert run(online, "curl -s http://plain.test/megabytes/5 | wc -c") == f"{5 << 20}\n"
    online.update(network={"allow": ["site.test"]})
    assert online.wait(waiting.id).exit_code == 56 and online.command(stalled.id).state == "running"
    online.signal(stalled.id)


@pytest.mark.parametrize("sent", ["hello\\r\\n\\r\\n", "GET /page HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n"])
def test_what_is_no_request_to_a_proxy_is_told_so(online, sent):
    answer = run(online, f"exec 3<>/dev/tcp/127.0.0.1/7449; printf '{sent}' >&3; head -1 <&3")
    assert answer.startswith("HTTP/1.1 400") and "proxy" in answer


def test_sudo_keeps_the_proxy_in_an_image_that_is_not_ours_and_no_snapshot_shows_it(daemon, small):
    run(small, "mkdir -p /etc/sudoers.d")
    small.snapshot()
    assert "https_proxy" in run(small, "wget -qO- http://plain.test/echo/ && cat /etc/sudoers.d/*")
    assert list(daemon.client.snapshot(small.snapshot().id).diff()) == []


def test_bad_settings(daemon, name, small):
    with fails(InvalidRequestError, "invalid_request", "`allow` is for the mode `allowlist`"):
        small.update(network={"mode": "public", "allow": ["example.com"]})
    with fails(InvalidRequestError, "invalid_request", "chosen at creation"):
        small.update(network={"mode": "direct"})
    with fails(PermissionDeniedError, "direct_not_allowed", "SANDBOXD_DIRECT_NETWORK"):
        daemon.client.sandbox(name, network={"mode": "direct"})


@pytest.fixture
def upstream():
    """An upstream proxy, such as a company's. `heads` has the head of each request that it got."""

    def serve(client):
        with client, suppress(OSError):
            heads.append(head := client.recv(1 << 16).decode())
            method, target, _ = head.split(None, 2)
            host, port = target.removeprefix("http://").partition("/")[0].split(":")
            with socket.create_connection((host, int(port))) as server:
                if method == "CONNECT":
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(head.replace(f"http://{host}:{port}", "").encode())
                threading.Thread(target=copy, args=(server, client), daemon=True).start()
                copy(client, server)

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()

    heads = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], heads


@pytest.fixture
def docker_network(tmp_path):
    network = images.engine().networks.create(f"sandboxd-test-{id(tmp_path)}", internal=True)
    yield network
    network.remove()


@pytest.mark.slow
def test_what_an_operator_sets_up(docker_network, new_daemon, sites, upstream):
    port, heads = upstream
    more = {"egress_proxy": f"http://me:p%40ss@127.0.0.1:{port}", "egress_no_proxy": "other.test"}
    daemon = new_daemon(**sites.settings, **more, direct_network=docker_network.name).start()
    box = daemon.client.sandbox("box", image=images.default(), network=ONLY_SITES, persistent=False)
    urls = "http://plain.test/echo/ https://site.test/echo/ https://other.test/echo/ http://unlisted.test/"
    assert run(box, f"curl -sw '\\n%{{http_code}}\\n' {urls} | grep '^[0-9]'").split() == ["200"] * 3 + [
        "403"
    ]
    assert [head.split()[0] for head in heads] == ["GET", "CONNECT"]
    assert all("Proxy-Authorization: Basic bWU6cEBzcw==" in head for head in heads)

    server, client = (
        daemon.client.sandbox(name, network={"mode": "direct"}) for name in ("server", "client")
    )
    run(server, "echo direct > /tmp/index.html; httpd -p 8000 -h /tmp")
    cycle(client)
    [container] = daemon.containers(server)
    address = container.attrs["NetworkSettings"]["Networks"][docker_network.name]["IPAddress"]
    assert run(client, f"echo $http_proxy; wget -qO- {address}:8000") == "\ndirect\n"
    with fails(InvalidRequestError, "invalid_request", "need the proxy"):
        client.set_secret("key", domain="site.test", value="x")
    assert run(client.fork("cut-off", network={"mode": "none"}), "wc -l < /proc/net/route") == "1\n"
