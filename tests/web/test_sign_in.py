"""Signing in from a browser, and which requests the cookie authorizes."""

import httpx2
import pytest

from sandboxd.web import BrowserAuth, auth
from tests.support.boxes import run


@pytest.fixture
def http(daemon):
    with httpx2.Client(base_url=daemon.url, trust_env=False, verify=False) as http:
        yield http


def sign_in(http, daemon, **headers):
    return http.post(
        "/sign-in", data={"token": f" {daemon.token}\n"}, headers={"origin": daemon.url} | headers
    )


def test_without_the_token_there_is_only_the_form(http, daemon):
    assert http.get("/").headers["location"] == "/sign-in"
    assert http.post("/sign-in", data={"token": "wröng"}, headers={"origin": daemon.url}).status_code == 401
    assert http.get("/sign-in?code=x").status_code == 401
    assert sign_in(http, daemon, origin="http://other.localhost").status_code == 403
    assert not http.cookies and http.get("/v1/sandboxes").status_code == 401
    assert http.get("/static/..%2f__init__.py").status_code == 404


def test_a_cookie_counts_only_for_our_own_page(http, daemon, small):
    cookie = sign_in(http, daemon).headers["set-cookie"]
    assert "HttpOnly" in cookie and daemon.token not in cookie
    assert "default-src 'none'" in http.get("/").headers["content-security-policy"]
    pair, path = cookie.partition(";")[0], f"/v1/sandboxes/{small.name}"
    port = daemon.settings["port"]

    def touch(**headers):
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        return http.post(f"{path}/exec", json={"command": "echo x >> /ran"}, headers=headers).status_code

    assert touch() == touch(origin="null") == touch(origin="http://127.0.0.1:1") == 403
    assert touch(origin=f"http://other.test:{port}", host=f"other.test:{port}", cookie=pair) == 403
    assert touch(origin=daemon.url, cookie=pair.replace("=", "=9")) == 401
    assert http.get(f"{path}/files?path=/ran", headers={"sec-fetch-site": "same-site"}).status_code == 403
    assert http.get("/sign-in", headers={"host": "other.test"}).json()["code"] == "unknown_host"
    assert touch(origin=daemon.url) == 200 and run(small, "cat /ran") == "x\n"
    served = http.get(f"{path}/files?path=/ran").headers
    assert (served["content-disposition"], served["x-content-type-options"]) == ("attachment", "nosniff")


def test_a_cookie_has_its_token_s_limits_and_ends_with_it(http, daemon, name):
    def enter(token):
        return http.post("/sign-in", data={"token": token}, headers={"origin": daemon.url})

    made = daemon.client.create_token(name, sandboxes=[name])
    pair = enter(made.token).headers["set-cookie"].partition(";")[0]
    assert http.get("/").status_code == 200 and http.get("/v1/whoami").json()["name"] == name
    assert http.get("/v1/tokens").status_code == 403
    assert http.get("/v1/tokens", headers={"cookie": pair.replace(made.id, "")}).status_code == 401

    daemon.client.expire_token(name)
    assert http.get("/v1/whoami").status_code == 401 and "expired" in enter(made.token).text
    daemon.client.revoke_token(name)
    daemon.client.create_token(name)
    assert http.get("/v1/whoami").status_code == 401 and http.get("/").headers["location"] == "/sign-in"
    daemon.client.revoke_token(name)


def test_a_link_expires(monkeypatch):
    monkeypatch.setattr(auth, "LINK_SECONDS", -1)
    browser_auth = BrowserAuth("console", "token")
    assert not browser_auth.redeem(browser_auth.link("http://127.0.0.1").partition("=")[2])
