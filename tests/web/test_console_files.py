"""The Files tabs, and the reads without waking that a sandbox's tab is built on."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.boxes import run, wait_until_paused
from tests.support.browser import MARKUP, look_at, press
from tests.web.console import follow, open_console

DROP = """(zone, name) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["dropped"], name));
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
FIRST_PIXEL = "canvas => [...canvas.getContext('2d').getImageData(0, 0, 1, 1).data]"


def red_image(kind):
    Image.new("RGB", (640, 360), "red").save(data := io.BytesIO(), kind)
    return data.getvalue()


def pick(page, files):
    with page.expect_file_chooser() as chooser:
        press(page, "Upload")
    chooser.value.set_files([{"name": k, "mimeType": "text/plain", "buffer": v} for k, v in files.items()])


def test_reading_files_without_waking(daemon, small):
    def read(route, path):
        query = {"path": path, "wake": False}
        return daemon.http.get(f"sandboxes/{small.name}/files{route}", params=query)

    def check_reads():
        assert read("", "/w/a").text == "text" and read("/stat", "/w/a").json()["size"] == 4
        assert [entry["name"] for entry in read("/list", "/w").json()["items"]] == ["a"]
        assert {read(route, "/no").json()["code"] for route in ("", "/stat", "/list")} == {"file_not_found"}

    small.write_file("/w/a", "text")
    used = small.info().last_used_at
    check_reads()
    assert small.info().last_used_at == used
    small.pause()
    check_reads()
    assert small.info().paused
    small.stop()
    for route in ("", "/stat", "/list"):
        assert (read(route, "/w").status_code, read(route, "/w").json()["code"]) == (409, "not_running")
    assert small.info().state == "stopped"


@pytest.mark.slow
def test_viewing_and_downloading(browser, daemon, small):
    odd = f"{MARKUP} #1?50%+é.html"
    small.write_file(f"/w/{odd}", MARKUP)
    small.write_file("/w/fake.png", '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    for kind in ("png", "jpeg", "gif", "webp"):
        small.write_file(f"/w/red.{kind}", red_image(kind))
    run(small, "cd /w; printf 'a\\0' > binary; truncate -s 2M large; mkdir many; cd many; touch $(seq 201)")
    page = open_console(browser, daemon, f"sandboxes/{small.name}/files?path=/w")
    expect(page.get_by_role("link", name="History of many")).to_have_attribute(
        "href", f"#/sandboxes/{small.name}/history?path=%2Fw%2Fmany"
    )
    look_at(page, "live-files")
    follow(page, odd)
    expect(page.locator("pre.file")).to_have_text(MARKUP)
    small.write_file(f"/w/{odd}", "newer")
    press(page, "Reload")
    expect(page.locator("pre.file")).to_have_text("newer")
    with page.expect_download() as got:
        follow(page, "Download")
    assert got.value.path().read_text() == "newer"

    for kind in ("png", "jpeg", "gif", "webp"):
        follow(page, "w")
        follow(page, f"red.{kind}")
        red, green, *_ = page.get_by_role("img", name=f"red.{kind}").evaluate(FIRST_PIXEL)
        assert red > 240 and green < 15
    look_at(page, "live-picture")
    for file, text in (("fake.png", "cannot be shown"), ("binary", "not text"), ("large", "Too large")):
        follow(page, "w")
        follow(page, file)
        expect(page.get_by_text(text)).to_be_visible()
    follow(page, "w")
    follow(page, "many/")
    expect(page.locator("tbody tr")).to_have_count(200)
    press(page, "Next")
    expect(page.locator("tbody tr")).to_have_count(1)

    page.goto(f"{daemon.url}/#/snapshots/{small.snapshot().id}/files?path=/w/red.png")
    expect(page.get_by_role("button", name="Put back")).to_be_visible()
    assert page.get_by_role("img", name="red.png").evaluate(FIRST_PIXEL) == [255, 0, 0, 255]
    expect(page.get_by_role("link", name="History", exact=True)).to_be_visible()
    look_at(page, "snapshot-picture")


def test_uploading(browser, daemon, small):
    browser.expected += [f"(Not Found) at /v1/sandboxes/{small.name}/files/stat", "507"]
    run(small, "mkdir -p /w/folder; echo old > /w/old")
    small.stop()
    page = open_console(browser, daemon, f"sandboxes/{small.name}/files?path=/w")
    expect(page.get_by_text("files of its latest snapshot")).to_be_visible()
    look_at(page, "stopped-files")
    pick(page, {MARKUP: bytes(range(256)), "empty": b""})
    expect(page.get_by_role("link", name=MARKUP, exact=True)).to_be_visible()
    expect(page.get_by_text("Uploaded 2 files")).to_be_visible()
    assert (small.read_file(f"/w/{MARKUP}"), small.read_file("/w/empty")) == (bytes(range(256)), b"")

    for answer, content in (("Cancel", b"old\n"), ("Replace", b"dropped")):
        page.locator(".drop").evaluate(DROP, "old")
        expect(page.get_by_role("dialog")).to_contain_text("Replace 1 file in /w?")
        look_at(page, "replace")
        press(page, answer)
        expect(page.get_by_text("Uploaded 1 file")).to_have_count(int(answer == "Replace"))
        assert small.read_file("/w/old") == content

    small.update(disk_mb=1)
    pick(page, {"folder": b"x", "big": b"x" * (8 << 20)})
    expect(page.get_by_role("alert")).to_contain_text(["A folder has that name", "over its disk_mb"])
    look_at(page, "upload-failed")


@pytest.mark.slow
def test_the_tab_follows_a_sandbox_as_it_goes_idle(browser, daemon, small):
    browser.expected.append("409")  # a refresh may meet the stop
    small.write_file("/w/first", "1")
    page = open_console(browser, daemon, f"sandboxes/{small.name}/files?path=/w")
    expect(page.get_by_role("link", name="first", exact=True)).to_be_visible()
    small.write_file("/w/second", "2")
    expect(page.get_by_role("link", name="second", exact=True)).to_be_visible()

    small.update(idle_timeout=6, pause_for=600)  # longer than the page takes between refreshes
    wait_until_paused(small)
    expect(page.get_by_text("The sandbox is paused")).to_be_visible()
    follow(page, "second")
    expect(page.locator("pre.file")).to_have_text("2")
    assert small.info().paused

    small.stop()
    expect(page.get_by_text("files of its latest snapshot")).to_be_visible()
    follow(page, "w")
    follow(page, "first")
    expect(page.locator("pre.file")).to_have_text("1")
    assert small.info().state == "stopped" and len(list(small.sessions())) == 1


@pytest.mark.slow
def test_a_missing_path_and_a_sandbox_that_never_ran(browser, daemon, small, name):
    browser.expected.append("(Not Found) at /v1/sandboxes/")
    page = open_console(browser, daemon, f"sandboxes/{small.name}/files?path=/etc/gone")
    expect(page.get_by_role("alert")).to_contain_text("No such file")
    expect(page.get_by_role("link", name="History", exact=True)).to_be_visible()

    new = daemon.client.sandbox(name, wake=False)
    page.goto(f"{daemon.url}/#/sandboxes/{name}/files")
    expect(page.get_by_text("No files to show yet")).to_be_visible()
    assert new.info().state == "stopped"
    pick(page, {"first": b"1"})
    expect(page.get_by_role("link", name="first", exact=True)).to_be_visible()
    assert run(new, "stat -c %U /first") == "sandbox\n"

    run(new, "mkdir -m 700 /closed; echo hidden > /closed/file", user="root")
    follow(page, "closed/")
    with page.expect_download() as got:
        follow(page, "Download as tar")
    assert b"hidden" in got.value.path().read_bytes()
    follow(page, "file")
    expect(page.locator("pre.file")).to_have_text("hidden")
