"""Helpers for the tests of the console's pages."""

from playwright.sync_api import expect


def open_console(browser, daemon, view, token=None):
    """Sign in on a new page, with the daemon's own token by default, and open `view`."""
    page = browser.new_page()
    page.goto(f"{daemon.url}/#/{view}")
    page.get_by_label("Token").fill(token or daemon.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("navigation", name="Sections")).to_contain_text("Events")
    return page


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).last.click()
