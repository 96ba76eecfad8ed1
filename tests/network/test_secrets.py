"""Tests that the proxy adds secrets to requests without revealing them to the sandbox."""

import pytest

from sandboxd import IgnoredSettingsWarning, InvalidRequestError, NotFoundError
from tests.support import images
from tests.support.boxes import fails, run
from tests.support.sites import GIT_LOGIN, GIT_PASSWORD, ONLY_SITES


def header_at(sites, box, url, options="", header="authorization"):
    run(box, f"curl -fsS {options} {url}")
    return sites.requests[-1][1].get_all(header)


@pytest.mark.slow
def test_a_private_clone_and_push_with_the_token_nowhere(daemon, name, sites):
    url = sites.repository(f"private/{name}.git", {"README": "private\n"})
    with fails(InvalidRequestError, "setup_failed", "could not read Username"):
        daemon.client.sandbox(name, source={"url": url}, network=ONLY_SITES)
    secrets = {"git": {"domain": "git.test", "value": GIT_LOGIN}}
    box = daemon.client.sandbox(name, source={"url": url}, secrets=secrets, network=ONLY_SITES)
    run(
        box,
        "head -c 3000000 /dev/urandom > big; git add .; "
        "git -c user.name=T -c user.email=t@example.com commit -qm Big",
    )
    run(box, "git push")
    assert sites.git(f"private/{name}.git", "log", "-1", "--format=%s") == "Big"

    needles = [GIT_PASSWORD.encode(), GIT_LOGIN.split()[1].encode()]
    places = (
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; tar c /workspace /home /etc /tmp /.sandboxd/[cls]*"
    )
    seen = [box.exec(places, user="root", encoding="base64", max_output=16 << 20).stdout_bytes]
    snapshot = daemon.client.snapshot(box.stop().snapshot)
    seen += [
        snapshot.read_file(change.path) for change in snapshot.diff(internal=True) if change.type == "file"
    ]
    seen += [path.read_bytes() for path in (*daemon.data_dir.glob("*.db*"), *daemon.store.glob("s*/*"))]
    seen += [
        daemon.log.encode(),
        *(daemon.http.get(f"sandboxes/{name}{path}").content for path in ("", "/connections")),
    ]
    assert b"private\n" in seen[0] and not any(needle in data for needle in needles for data in seen)
    assert daemon.http.get(f"sandboxes/{name}").json()["secrets"] == {
        "git": {"domain": "git.test", "header": "Authorization"}
    }
    assert next(box.connections()).secrets == ["git"]


def test_only_https_to_its_own_domain_is_touched(online, sites):
    online.set_secret("key", domain="SITE.test:443", value="\ufeffBearer one\r\n")
    online.set_secret("plain", domain="plain.test:80", header="X-Key", value="two")
    assert header_at(sites, online, "https://site.test/echo/", "-H 'Authorization: mine'") == ["Bearer one"]
    assert header_at(sites, online, "https://other.test/echo/") is None
    assert header_at(sites, online, "http://plain.test/echo/", header="x-key") is None
    issuers = run(online, "for s in site other; do curl -sv https://$s.test/echo/ 2>&1 | grep issuer:; done")
    assert [line.split("=")[1] for line in issuers.splitlines()] == ["sandboxd proxy", "known"]
    sites.requests.clear()
    for way in ("-H 'Host: other.test'", "--request-target https://other.test/echo/", "-X TRACE"):
        assert run(online, f"curl -s {way} https://site.test/echo/").startswith("sandboxd: Th")
    assert sites.requests == []


def test_it_is_not_sent_to_a_server_that_is_not_trusted(online, sites):
    online.set_secret("key", domain="stranger.test", value="x")
    sites.requests.clear()
    result = online.exec("curl -sk https://stranger.test/echo/")
    assert "certificate is not trusted" in result.stdout and "not trusted" in result.notices[0]
    assert sites.requests == []


def test_a_new_value_counts_on_a_connection_that_is_open(online, sites):
    online.set_secret("key", domain="site.test", value="old")
    program = """
import http.client, sys
site = http.client.HTTPSConnection("site.test")
for path in sys.stdin:
    site.request("GET", path.strip())
    print(site.getresponse().read(), flush=True)
"""
    command = online.spawn(["python3", "-c", program], keep_stdin_open=True)
    events, got = online.output(command.id), []
    next(events)
    for path, change in (
        ("/echo/", lambda: None),
        ("/echo/and-hang-up", lambda: online.set_secret("key", domain="site.test", value="new")),
        ("/echo/", lambda: online.delete_secret("key")),
    ):
        change()
        online.write_stdin(command.id, f"{path}\n")
        assert path in next(events).data
        got.append(sites.requests[-1][1]["authorization"])
    assert got == ["old", "new", None]
    online.signal(command.id)


def test_a_value_stays_only_with_its_rule_and_goes_to_a_fork_only_on_request(daemon, name, sites):
    rule = {"domain": "site.test", "header": "X-Key"}
    box = daemon.client.sandbox(name, secrets={"key": rule | {"value": "kept"}}, wake=False)
    box.update(secrets={"key": rule}, labels={"a": "b"})
    with fails(InvalidRequestError, "invalid_request", "needs a `value`"):
        box.update(secrets={"key": rule | {"domain": "other.test"}})
    with fails(InvalidRequestError, "invalid_request", "both set x-key"):
        box.set_secret("twin", domain="site.test", header="x-key", value="x")
    with fails(NotFoundError, "secret_not_found"):
        box.delete_secret("other")
    with pytest.warns(IgnoredSettingsWarning, match="secrets"):
        daemon.client.sandbox(name, secrets={"key": rule | {"value": "another"}}, wake=False)
    for fault in ({"value": "top\nsecret"}, {"domain": "*.test"}, {"header": "Host"}):
        answer = daemon.http.put(f"sandboxes/{name}/secrets/key", json=rule | {"value": "secret"} | fault)
        assert answer.status_code == 422 and next(iter(fault)) in answer.text and "secret" not in answer.text
    assert box.fork(f"{name}-without").info().secrets == {}
    heir = box.fork(f"{name}-with", inherit_secrets=True)
    assert header_at(sites, heir, "https://site.test/echo/", header="x-key") == ["kept"]


@pytest.mark.slow
def test_with_another_key_the_value_is_asked_for_again(new_daemon, sites):
    daemon = new_daemon(**sites.settings).start()
    secrets = {"key": {"domain": "site.test", "value": "x"}}
    box = daemon.client.sandbox("box", image=images.default(), secrets=secrets, persistent=False)
    daemon.restart()
    assert header_at(sites, box, "https://site.test/echo/") == ["x"]
    daemon.settings["secret_key"] = "k" * 32
    daemon.restart()
    assert "secret 'key' is lost. Set it again" in run(box, "curl -s https://site.test/echo/")
