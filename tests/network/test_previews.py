"""Tests reaching a sandbox's exposed ports through their preview URLs."""

import gzip
import hashlib
import json
import os
import uuid
from pathlib import Path

import httpx2
import pytest
from websockets import ConnectionClosed, InvalidStatus

from sandboxd import InvalidRequestError, NotFoundError
from tests.support import packages
from tests.support.boxes import cycle, fails, run, wait_until_stopped
from tests.support.browser import chromium
from tests.support.browsing import open_socket, visitor
from tests.support.sites import ONLY_SITES

HTTPD = {"web": {"command": "sleep 1; echo up > /tmp/index.html; exec httpd -f -p 8000 -h /tmp"}}


@pytest.fixture(scope="session")
def served(daemon):
    box = daemon.client.sandbox(f"served-{uuid.uuid4().hex[:8]}")
    box.write_file("app.py", Path(__file__).with_name("app.py").read_bytes())
    commands = {"v4": "python3 app.py 127.0.0.1 8004", "v6": "python3 app.py ::1 8006"}
    box.update(services={name: {"command": command} for name, command in commands.items()})
    yield box
    box.delete()


@pytest.fixture
def url(served):
    return served.expose(8004, public=True).url


@pytest.fixture
def browser():
    with visitor() as client:
        yield client


@pytest.mark.parametrize("port", [8004, 8006])
def test_a_server_on_either_loopback_gets_the_request_as_it_was(served, browser, port):
    url = served.expose(port, public=True).url
    seen = browser.get(f"{url}/v1/a%2Fb//c?x=%20&y", headers={"authorization": "Bearer the-app's"}).json()
    assert seen["path"] == "/v1/a%2Fb//c?x=%20&y" and seen["headers"]["authorization"] == "Bearer the-app's"
    assert f"http://{seen['headers']['host']}" == url and url.split("/")[2].split(":")[0].endswith(
        ".localhost"
    )


def test_a_page_and_its_websocket(url, browser):
    page = browser.get(url).json()
    with open_socket(f"{url}/live?a=1", subprotocols=["other", "chat"]) as socket:
        seen = json.loads(socket.recv())
        headers = {name.lower(): value for name, value in seen["headers"].items()}
        assert (seen["path"], headers["host"], socket.subprotocol) == (
            "/live?a=1",
            page["headers"]["host"],
            "chat",
        )
        for message in ("é", b"\x00\xff", "x" * 50_000):
            socket.send(message)
            assert socket.recv() == message
        socket.send("leave")
        with pytest.raises(ConnectionClosed):
            socket.recv()
        assert (socket.close_code, socket.close_reason) == (4001, "asked to")
    with pytest.raises(InvalidStatus) as refusal:
        open_socket(f"{url}/gzip").__enter__()
    assert refusal.value.response.status_code == 200


def test_answers_pass_unchanged_and_unbuffered(served, url, browser):
    with browser.stream("GET", f"{url}/gzip") as answer:
        assert gzip.decompress(b"".join(answer.iter_raw())) == b"packed"
        assert (
            answer.headers.get_list("set-cookie") == ["a=1", "b=2"]
            and len(answer.headers.get_list("date")) == 1
        )
    moved = browser.get(f"{url}/redirect")
    assert (moved.status_code, moved.headers["location"], moved.text) == (302, "/elsewhere?x=%2F", "moved")
    assert int(browser.head(url).headers["content-length"]) > 0
    with browser.stream("GET", f"{url}/events") as answer:
        lines = answer.iter_lines()
        assert next(lines) == "data: first"
        served.write_file("/tmp/second", "")
        assert list(lines) == ["", "data: second", ""]


def test_uploads(url, browser):
    data = os.urandom(5 << 20)
    for content in (data, iter([data[:7], data[7:]])):
        assert browser.post(url, content=content).json()["body"] == hashlib.sha256(data).hexdigest()


def test_a_program_that_fails_is_not_taken_for_one_that_answered(url, browser):
    with pytest.raises(httpx2.RemoteProtocolError):
        browser.get(f"{url}/cut")
    answer = browser.get(f"{url}/nonsense")
    assert answer.status_code == 502 and "port 8004 gave no answer" in answer.text


def test_odd_answers_do_not_trip_the_daemon(daemon, url, browser):
    assert [browser.get(f"{url}/{path}").status_code for path in ("unchanged", "control", "status")] == [
        304,
        502,
        502,
    ]
    for path in ("control", "status"):
        with pytest.raises(InvalidStatus, match="502"):
            open_socket(f"{url}/{path}").__enter__()
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("by", ["closing", "making it private"])
def test_revoking_cuts_off_those_who_are_in(served, url, by):
    with open_socket(url, subprotocols=["chat"]) as socket:
        socket.recv()
        served.expose(8004, public=True), served.expose(8009), served.unexpose(8009)
        socket.send("still here")
        assert socket.recv() == "still here"
        served.unexpose(8004) if by == "closing" else served.expose(8004)
        with pytest.raises(ConnectionClosed):
            socket.recv(60)


def test_the_cookie_does_not_count_for_what_another_site_embeds(served, browser):
    preview = served.expose(8004)
    embedded = {
        "cookie": f"sandboxd_key={preview.key}",
        "sec-fetch-site": "same-site",
        "sec-fetch-mode": "no-cors",
    }
    stranger = {"referer": "http://80-0123456789abcdef.localhost/"}
    for more, status in (
        ({}, 403),
        (stranger, 403),
        (stranger | {"sec-fetch-mode": "navigate"}, 200),
        ({"referer": f"{preview.url.replace('8004.', '3000.')}/page"}, 200),
        ({"sec-fetch-site": "same-origin"}, 200),
    ):
        assert browser.get(preview.url, headers=embedded | more).status_code == status


def test_a_private_one_takes_its_key_or_the_token_and_passes_on_neither(daemon, served, browser):
    preview, other = served.expose(8006), served.expose(8007)
    assert (preview.public, served.ports()[-2:]) == (False, [preview, other])
    for wrong in (
        {},
        {"sandboxd-key": other.key},
        {"cookie": "sandboxd_key=x"},
        {"authorization": "Bearer x"},
    ):
        assert browser.get(preview.url, headers=wrong).status_code == 401
    with pytest.raises(InvalidStatus, match="401"):
        open_socket(preview.url).__enter__()
    assert daemon.http.get("sandboxes", headers={"authorization": f"Bearer {preview.key}"}).status_code == 401

    ways = [{"sandboxd-key": preview.key}, {"authorization": f"Bearer {daemon.token}"}]
    answers = [browser.get(preview.url, headers=way) for way in ways] + [browser.get(f"{preview.link}&a=1")]
    answers.append(browser.get(f"{preview.link}&a=1", headers={"accept": "text/html"}, follow_redirects=True))
    assert (
        "HttpOnly" in answers[-1].history[0].headers["set-cookie"]
        and answers[-1].url == f"{preview.url}/?a=1"
    )
    cookies = {"cookie": f"a=1; sandboxd_key={preview.key}; b=2"}
    answers.append(browser.get(preview.url, headers=cookies | {"origin": other.url}))
    assert answers[-1].json()["headers"]["cookie"] == "a=1; b=2"
    assert all(
        a.status_code == 200 and preview.key not in a.text and daemon.token not in a.text for a in answers
    )
    stranger = {"origin": "http://80-0123456789abcdef.localhost"}
    assert browser.post(preview.url, headers=cookies | stranger).status_code == 403

    served.unexpose(8006)
    assert browser.get(preview.link).status_code == 404
    assert served.expose(8006).url == preview.url and browser.get(preview.link).status_code == 401


def test_a_request_wakes_it_and_after_a_delete_starts_nothing(daemon, small, browser):
    preview = small.expose(8000)
    assert "Nothing listens on port 8000" in browser.get(preview.link).text
    small.update(services=HTTPD, idle_timeout=1)
    wait_until_stopped(small)
    cycle(small)
    assert browser.get(preview.url).status_code == 401 and small.info().state == "stopped"
    assert browser.get(preview.link).text == "up\n"
    image = small.info().image
    small.delete()
    heir = daemon.client.sandbox(small.name, image=image, services=HTTPD, wake=False)
    assert heir.expose(8000).url != preview.url
    assert browser.get(preview.link).status_code == 404 and daemon.containers(heir) == []
    with fails(NotFoundError, "port_not_found"):
        heir.unexpose(1)
    with fails(InvalidRequestError, "invalid_request", "port"):
        heir.expose(70000)


@pytest.mark.slow
def test_an_app_is_cloned_installed_served_and_evicted_and_one_get_shows_it_again(
    daemon, name, sites, browser
):
    app = """
import greeting, http.server
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200), self.end_headers(), self.wfile.write(greeting.TEXT.encode())
http.server.HTTPServer(("127.0.0.1", 3000), Page).serve_forever()
"""
    box = daemon.client.sandbox(
        name,
        network=ONLY_SITES,
        source={"url": sites.repository(f"{name}.git", {"app.py": app, "requirements.txt": "greeting"})},
        on_create=f"pip install -q --index-url {packages.for_pip(sites)} -r requirements.txt",
        services={"web": {"command": "python3 app.py"}},
    )
    url = box.expose(3000, public=True).url
    assert browser.get(url).text == "hello from pip"
    cycle(box)
    assert browser.get(url).text == "hello from pip" and box.info().session.origin == "restored"
    assert '"GET / HTTP/1.1" 200' in "".join(event.data for event in box.service_logs("web"))
    assert run(box, "git log --format=%s") == "Commit 1\n"


def test_a_request_waits_until_the_service_is_ready(small, browser):
    warming_up = "echo cold > /tmp/index.html; httpd -p 8000 -h /tmp; sleep 1; echo warm > /tmp/index.html"
    url = small.expose(8000, public=True).url
    small.update(services={"web": {"command": warming_up, "ready": {"command": "grep warm /tmp/index.html"}}})
    assert browser.get(url).text == "warm\n"


@pytest.mark.parametrize("others", [{}, {"web": {"command": "httpd -f -p 8000", "after": ["app"]}}])
def test_a_request_is_told_of_a_service_that_keeps_crashing(small, browser, others):
    small.update(services={"app": {"command": "exit 7", "ready": {"command": "false"}}} | others)
    answer = browser.get(small.expose(8000, public=True).url)
    assert answer.status_code == 502 and "'app' keeps crashing" in answer.text and "code was 7" in answer.text
    assert small.services()[0].restarts < 8  # the eighth restart comes after 50 s


def test_the_url_form_of_version_0_1_still_works(url, browser):
    assert browser.get(url.replace("8004.", "8004-")).json()["path"] == "/"


def test_an_app_can_be_shown_another_host(served, browser):
    preview = served.expose(8004, public=True, host="LocalHost:8888")
    url, own = preview.url, "http://localhost:8888"
    assert preview.host == "localhost:8888"
    seen = browser.get(url, headers={"origin": url, "referer": f"{url}/lab"}).json()["headers"]
    assert (seen["host"], seen["origin"], seen["referer"]) == ("localhost:8888", own, f"{own}/lab")
    assert f"http://{seen['x-forwarded-host']}" == url
    stranger = f"{url}0.example.com"
    assert browser.get(url, headers={"origin": stranger}).json()["headers"]["origin"] == stranger
    elsewhere = "http://localhost:88"
    for to, shown in ((own, url), ("https://localhost:8004", url), (elsewhere, elsewhere)):
        assert browser.get(f"{url}/home", headers={"lead-to": to}).headers["location"] == f"{shown}/lab?a=1"
    with open_socket(url, subprotocols=["chat"], origin=url) as socket:
        seen = {name.lower(): value for name, value in json.loads(socket.recv())["headers"].items()}
        assert (seen["host"], seen["origin"]) == ("localhost:8888", own)
    assert served.expose(8004, public=True).host is None
    with fails(InvalidRequestError, "invalid_request", "is not a host"):
        served.expose(8004, host="a\r\nInjected")


def test_a_page_calls_a_private_api_on_another_port_and_other_sites_cannot(served, small):
    small.update(services=HTTPD)
    page_link, api, stranger = served.expose(8004).link, served.expose(8006), small.expose(8000).link
    call = """([url, options]) => fetch(url, {credentials: "include", ...options})
        .then((answer) => answer.json(), () => "blocked")"""
    put = {"method": "PUT", "headers": {"content-type": "application/json"}, "body": "[1]"}
    with chromium() as context:
        page = context.new_page()
        page.goto(page_link)
        assert page.evaluate(call, [f"{api.url}/api", put]) == "blocked"  # the key opens only its own port
        page.goto(api.link)
        page.goto(page_link)
        answers = [page.evaluate(call, [f"{api.url}/api", options]) for options in ({}, put)]
        assert [answer["body"] for answer in answers] == ["", "[1]"] and api.key not in str(answers)
        page.goto(stranger)
        assert [page.evaluate(call, [f"{api.url}/api", options]) for options in ({}, put)] == ["blocked"] * 2
        with page.expect_response(f"{api.url}/") as framed:
            page.evaluate("(url) => { document.body.innerHTML = `<iframe src='${url}'>`; }", api.url)
        assert framed.value.status == 401


def test_a_request_waits_for_a_slow_service_though_another_keeps_crashing(small, browser):
    slow = "until [ $(wc -l < /runs) -gt 5 ]; do sleep .1; done; " + HTTPD["web"]["command"]
    small.update(services={"web": {"command": slow}, "broken": {"command": "echo >> /runs; exit 1"}})
    assert browser.get(small.expose(8000, public=True).url).text == "up\n"
