"""The console, in a browser that has signed in with a reading token."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import look_at
from tests.web.conftest import browser  # noqa: F401


@pytest.mark.slow
def test_a_reader_sees_its_own_and_no_button_that_would_fail(browser, daemon, issue, theirs, name):  # noqa: F811
    theirs.fork(name)
    reader, page = issue(theirs.name, read_only=True), browser.new_page()
    page.goto(daemon.url)
    page.get_by_label("Token").fill(reader.value)
    page.keyboard.press("Enter")
    expect(page.get_by_text(f"{reader.name}, read only")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("main button")).to_have_count(0)
    look_at(page, "reader")

    for view, landmark in (
        (f"sandboxes/{theirs.name}/commands", "echo theirs > /private"),
        (f"sandboxes/{theirs.name}/previews", theirs.preview.url),
        (f"sandboxes/{theirs.name}/services", "exec httpd"),
        (f"snapshots/{theirs.first}/files", "All files"),
        ("snapshots", "The scale is logarithmic"),
    ):
        page.goto(f"{daemon.url}/#/{view}")
        expect(page.get_by_text(landmark).first).to_be_visible()
        expect(page.locator("main").get_by_role("button")).to_have_count(0)

    browser.expected.append("401")
    daemon.client.revoke_token(reader.name)
    page.goto(f"{daemon.url}/#/sandboxes")
    expect(page.get_by_label("Token")).to_be_visible()
