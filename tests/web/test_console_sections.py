"""The pages Templates, Events and Tokens, and what a read-only token sees of the console."""

import re
from pathlib import Path
from typing import get_args

import pytest
from playwright.sync_api import expect

from sandboxd import Client, dashboard
from sandboxd.models import EventType
from tests.access.conftest import issue  # noqa: F401
from tests.support.browser import MARKUP, look_at, press
from tests.web.console import follow, open_console


@pytest.mark.slow
def test_templates(browser, daemon, small, name):
    def fill_in():
        press(page, "New template")
        page.get_by_label("From the sandbox").fill(small.name)
        page.get_by_label("Name of the template").fill(name)
        press(page, "Create")

    browser.expected.append(f"(Not Found) at /v1/templates/{name}")
    small.write_file("/made", "here")
    small.update(env={"A": MARKUP})
    page = open_console(browser, daemon, "templates")
    fill_in()
    expect(page.get_by_role("row", name="env")).to_contain_text(MARKUP)
    look_at(page, "template")
    follow(page, "Templates")
    fill_in()
    expect(page.get_by_role("dialog")).to_contain_text("already")
    look_at(page, "new-template")
    press(page, "Cancel")
    look_at(page, "templates")

    press(page, f"New sandbox from {name}")
    page.keyboard.type(f"{name}-new\n")
    expect(page.get_by_role("heading", name=f"{name}-new")).to_be_visible()
    assert daemon.client.sandbox(f"{name}-new", create=False).read_file("/made") == b"here"
    page.goto(f"{daemon.url}/#/templates/{name}")
    press(page, f"Delete {name}")
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Templates", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name=name, exact=True)).to_have_count(0)


def test_the_events_page_knows_every_type():
    source = (Path(dashboard.__file__).with_name("static") / "events.js").read_text()
    assert re.findall(r'^  "([a-z_.]+)": ', source, re.M) == list(get_args(EventType))


@pytest.mark.slow
def test_events(browser, daemon, small):
    page = open_console(browser, daemon, f"events?sandbox={small.name}")
    types = page.locator("tbody .badge")
    expect(types).to_have_text(["sandbox.started", "sandbox.created"])
    small.snapshot(MARKUP)
    expect(page.locator("tbody tr").first).to_contain_text(MARKUP)
    look_at(page, "events")
    page.get_by_label("Type").select_option("sandbox.created")
    page.reload()
    expect(types).to_have_text(["sandbox.created"])
    page.get_by_label("Sandbox", exact=True).fill("not a name")
    expect(page.get_by_text("No event matches")).to_be_visible()


@pytest.mark.slow
def test_tokens(browser, daemon, name):
    page = open_console(browser, daemon, "tokens")
    press(page, "New token")
    page.keyboard.type(name)
    page.get_by_role("textbox", name="Sandboxes").fill("ci-* demo")
    page.get_by_label("Expires").select_option(label="In a day")
    page.get_by_label("Max. running").fill("0")
    page.get_by_label("Read only").check()
    look_at(page, "new-token")
    press(page, "Create")
    expect(value := page.get_by_label("Value of the token")).to_be_focused()
    with Client(daemon.url, value.input_value()) as client:
        grant = client.whoami()
    assert (grant.name, grant.sandboxes, grant.max_running) == (name, ["ci-*", "demo"], 0)
    assert grant.read_only and grant.expires_at
    look_at(page, "tokens")
    page.reload()
    press(page, f"Revoke {name}")
    expect(value).to_have_count(0)
    press(page, "Revoke")
    expect(page.get_by_role("row", name=name)).to_have_count(0)
    assert name not in [token.name for token in daemon.client.tokens()]


def test_a_read_only_token_sees_no_action(browser, daemon, small, issue):  # noqa: F811
    small.write_file("/w/saved", "1")
    small.update(env={"A": "1"})
    snapshot = small.snapshot()
    page = open_console(browser, daemon, "sandboxes", issue(small.name, read_only=True).value)
    expect(page.locator(".top nav a")).to_have_text(["Sandboxes", "Snapshots", "Events"])
    for view, landmark in (
        (f"sandboxes/{small.name}/files?path=/w", "A read-only token sees saved files"),
        (f"snapshots/{snapshot.id}/files?path=/w", "Added to the store"),
        (f"sandboxes/{small.name}/terminal", "Started in a new container"),
        (f"sandboxes/{small.name}/usage", "Past sessions"),
        ("tokens", "Your token has no access to tokens"),
        ("events", small.name),
        ("templates", "Your token has no access to templates"),
        (f"sandboxes/{small.name}/settings", "No secrets"),
    ):
        page.goto(f"{daemon.url}/#/{view}")
        expect(page.get_by_text(landmark).first).to_be_visible()
        expect(page.locator("main button")).to_have_count(0)
        expect(page.get_by_role("link", name="Terminal")).to_have_count(0)
    expect(page.locator("main :read-write, main select:enabled")).to_have_count(0)
    look_at(page, "reader-settings")
