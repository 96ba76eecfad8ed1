"""The Terminal tab, and the policy that confines xterm.js."""

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, look_at, press
from tests.support.daemon import wait_for
from tests.web.console import follow, open_console


def screen(page):
    return page.frame_locator("iframe").locator(".xterm-rows")


def connect(page):
    press(page, "Connect")
    expect(page.get_by_text("connected", exact=True)).to_be_visible()


def enter(page, line):
    page.keyboard.insert_text(line)
    page.keyboard.press("Enter")


def test_only_the_frame_may_use_inline_styles(daemon):
    def policy(path):
        header = httpx2.get(daemon.url + path, trust_env=False).headers["content-security-policy"]
        return dict(rule.split(" ", 1) for rule in header.split("; "))

    page, frame = policy("/sign-in"), policy("/static/screen.html")
    assert (page["style-src"], frame["style-src"]) == ("'self'", "'self' 'unsafe-inline'")
    for rule in ("default-src", "script-src", "require-trusted-types-for", "trusted-types"):
        assert frame[rule] == page[rule]
    assert frame["frame-ancestors"] == "'self'" and not {"connect-src", "img-src"} & frame.keys()


def test_a_shell_from_the_click_to_its_end(browser, daemon, small):
    links = "\x1b]8;;http://example.com\x07link\x1b]8;;\x07"
    small.write_file("/out", f"\x1b]0;{MARKUP}\x07\x1b[38;2;255;99;99m{MARKUP}\x1b[0m {links}\n")
    small.stop()
    requested = []
    browser.on("request", lambda request: requested.append(request.url))
    page = open_console(browser, daemon, f"sandboxes/{small.name}/terminal")
    expect(page.get_by_text("Connecting wakes the sandbox")).to_be_visible()
    assert "unsafe" not in page.reload().headers["content-security-policy"]
    expect(page.get_by_text("Connecting wakes the sandbox")).to_be_visible()
    assert small.info().state == "stopped" and not [url for url in requested if "xterm" in url]

    connect(page)
    enter(page, "kept=é$((6 * 7)); cat /out")
    expect(screen(page)).to_contain_text(f"{MARKUP} link")
    assert screen(page).locator(":not(div, span)").count() == 0
    assert page.frames[1].evaluate("window.injected") is None and MARKUP not in page.title()
    look_at(page, "terminal")

    page.set_viewport_size({"width": 390, "height": 780})
    page.frames[1].wait_for_function("() => terminal.cols < 60")
    size = page.frames[1].evaluate("() => `${terminal.rows} ${terminal.cols}`")
    enter(page, "stty size")
    expect(screen(page)).to_contain_text(size)
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("button", name="Disconnect")).to_be_focused()

    follow(page, "Timeline")
    wait_for(lambda: small.terminals()[0].attached == 0)
    follow(page, "Terminal")
    connect(page)
    expect(screen(page)).to_contain_text(size)
    enter(page, "echo $kept; exit 3")
    expect(page.get_by_text("The shell has ended with exit code 3")).to_be_visible()
    expect(screen(page)).to_contain_text("é42")
    expect(page.get_by_role("button", name="Connect")).to_be_focused()
    look_at(page, "terminal-ended")


@pytest.mark.slow
def test_a_flood_a_pause_and_a_broken_link(browser, new_daemon):
    browser.expected += ["503", "ERR_"]
    daemon = new_daemon().start()
    box = daemon.client.sandbox("box")
    page = open_console(browser, daemon, "sandboxes/box/terminal")
    connect(page)
    enter(page, "yes $(seq 40) | head -c 20000000; echo done $((6 * 7))")
    expect(screen(page)).to_contain_text("done 42")

    box.pause()
    expect(page.get_by_text("because the sandbox was paused")).to_be_visible()
    assert box.info().paused
    connect(page)
    daemon.kill()
    expect(page.get_by_text("The link to the terminal broke")).to_be_visible()
    look_at(page, "terminal-broken")
    press(page, "Connect")
    expect(page.get_by_text("could not be loaded")).to_be_visible()
    daemon.start()
    connect(page)
    expect(screen(page)).to_contain_text("done 42")
