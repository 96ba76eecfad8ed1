"""The system's Chromium, which can reach nothing but loopback."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *localhost"
MARKUP = "<img src=x onerror=injected=1><i>&amp;"

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "The tests need chromium. To install it, or learn how: bash scripts/system.sh --tests"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=[ONLY_LOOPBACK, "--no-proxy-server"]
        )
        context = browser.new_context(viewport={"width": 1200, "height": 780})
        context.set_default_timeout(60_000)
        yield context
        browser.close()


def press(page, name):
    """In the dialog, if one is open."""
    dialog = page.get_by_role("dialog")
    (dialog if dialog.count() else page).get_by_role("button", name=name, exact=True).click()


def printed_link(output):
    return re.findall(r"http://\S+/sign-in\?code=\S+", output)[-1]


def look_at(page, name):
    """No markup has become an element, and nothing overflows. With SCREENSHOTS set, pictures go there."""
    assert page.locator("main img:not(.shown), dialog img, main script, main i, dialog i").count() == 0
    assert page.evaluate("window.injected") is None
    wide = page.viewport_size
    for size, scheme in (({"width": 390, "height": 780}, "dark"), (wide, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{scheme}.png")
