"""The chat page with attachments, steering, images, downloads and previews."""

import socket
import threading
from pathlib import Path

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect

from sandbox_agent import Agent
from sandbox_agent.chat import Visitor, chat_router
from sandbox_agent.history.transcript import FOLDER
from sandboxd import AsyncClient
from tests.agent.helpers import picture, until
from tests.support.browser import look_at, press
from tests.support.model import Reply, bash
from tests.web.chat import enter, say

PLOT = rf"""import csv, glob, struct, zlib
rows = [int(row["sales"]) for row in csv.DictReader(open(glob.glob("{FOLDER}/attachments/*/1/*.csv")[0]))]
def pixel(x, y):
    return b"\x1f\x6f\x5c" if x % 120 > 30 and 240 - y < rows[x // 120] * 20 else b"\xff" * 3
def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
data = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(360)) for y in range(240))
header = chunk(b"IHDR", struct.pack(">IIBBBBB", 360, 240, 8, 2, 0, 0, 0))
body = chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")
open("chart.png", "wb").write(b"\x89PNG\r\n\x1a\n" + header + body)
open("total.csv", "w").write("total\n%d\n" % sum(rows))
"""

ANSWER = """![Sales by month](chart.png)

- [x] Plotted
- [ ] Checked against last year

Here is [the total](total.csv). To add it up yourself:

```python
print(sum([4, 7, 11]))  # 22
```
"""
SEND_FILE = """([type, name]) => {
  const data = new DataTransfer();
  data.items.add(new File(["x"], name));
  const kind = type === "paste" ? ClipboardEvent : DragEvent;
  document.dispatchEvent(new kind(type, { clipboardData: data, dataTransfer: data }));
}"""


def test_from_a_csv_to_a_chart_and_an_app_that_outlast_an_evict(browser, serve, model, box):
    box.write_file("/tmp/plot.py", PLOT)
    app = "echo '<h1>Sales app</h1><img src=chart.png>' > index.html"
    service = "sandbox service start web --port 8000 'python3 -m http.server 8000'"
    model.script(
        bash(f"python3 /tmp/plot.py; echo plotted; {until('/tmp/go')}; sandbox view chart.png"),
        bash(f"{app}; {service} && sandbox expose 8000"),
        Reply(ANSWER),
    )
    browser.expected += [".localhost:", "/favicon.ico"]
    browser.grant_permissions(["clipboard-read", "clipboard-write"])
    page = enter(browser, serve(), box)
    csv = {"name": "sales.csv", "mimeType": "text/csv", "buffer": b"month,sales\nMay,4\nJune,7\nJuly,11\n"}
    page.locator("input[type=file]").set_input_files(csv)
    for way in ("paste", "drop"):
        page.evaluate(SEND_FILE, [way, f"{way}.txt"])
        press(page, f"Remove {way}.txt")
    expect(page.locator(".attached button")).to_have_text(["sales.csv ×"])  # noqa: RUF001
    say(page, "Plot this.")

    expect(page.locator(".terminal")).to_have_text("plotted")
    page.get_by_label("Message", exact=True).fill("Make an app of it too.")
    with page.expect_response("**/steer?"):
        press(page, "Steer")
    page.reload()
    expect(page.locator(".queued .user")).to_have_text("Make an app of it too.")
    look_at(page, "chat-steer")
    box.write_file("/tmp/go", "")
    expect(page.locator(".ending")).to_contain_text("Finished")
    assert "Make an app of it too." in str(model.requests[1]["messages"][-1]) and len(model.media) == 1

    box.write_file("total.csv", "changed later")
    for is_evicted in (False, True):
        expect(page.locator(".user")).to_have_text(["Plot this.sales.csv", "Make an app of it too."])
        expect(page.get_by_alt_text("Sales by month")).to_have_js_property("naturalWidth", 360)
        expect(page.locator(".token.comment")).to_have_text("# 22")
        assert [each.is_checked() for each in page.get_by_role("checkbox").all()] == [True, False]
        with page.expect_download() as download:
            page.get_by_role("link", name="the total").click()
        assert Path(download.value.path()).read_text() == "total\n22\n"
        press(page, "Copy")
        expect(page.get_by_text("Copied.")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == "print(sum([4, 7, 11]))  # 22"
        look_at(page, "chat-chart")
        page.get_by_text("3 files changed").click()
        page.locator(".changes summary", has_text="total.csv").click()
        expect(page.locator(".changes pre")).to_contain_text("+22")
        look_at(page, "chat-changes")
        assert box.info().state == ("stopped" if is_evicted else "running")

        page.locator(".app button").click()
        frame = page.frame_locator(".preview iframe")
        expect(frame.get_by_role("heading")).to_have_text("Sales app")
        expect(frame.locator("img")).to_have_js_property("naturalWidth", 360)
        look_at(page, "chat-preview")
        press(page, "Close")
        box.stop(evict=True)
        page.reload()

    press(page, "Rename")
    page.get_by_label("Title").fill("Summer sales")
    press(page, "Rename")
    page.get_by_label("Search conversations").fill("winter")
    expect(page.get_by_text("No conversation matches.")).to_be_visible()
    page.get_by_label("Search conversations").fill("summer")
    expect(page.locator("#conversations")).to_contain_text("Summer sales")


@pytest.fixture
def own_app(daemon, model, small):
    app, client = FastAPI(), AsyncClient(daemon.url, daemon.token)
    visitor = Visitor(owner="ann", sandbox=small.name)
    router = chat_router(Agent(client=model.client()), lambda: visitor, client=client, page=True)
    app.include_router(router, prefix="/help")
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=3))
    listener = socket.create_server(("127.0.0.1", 0))
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    yield f"http://127.0.0.1:{listener.getsockname()[1]}/help"
    server.should_exit = True
    thread.join()


def test_the_page_in_another_app_follows_parallel_calls_to_the_answer(browser, own_app, model, small):
    small.write_file("/tmp/a+b #1.png", picture(600, 500))
    model.script(
        Reply(*(bash(f"seq {n}0; exit 1") for n in range(2, 8))), "![A](/tmp/a+b%20%231.png)\n\nThe end."
    )
    (page := browser.new_page()).goto(own_app)
    say(page, "Go.")
    expect(page.get_by_alt_text("A")).to_have_js_property("naturalWidth", 600)
    expect(page.get_by_text("The end.")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
