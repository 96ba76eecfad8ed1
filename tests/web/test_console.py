import tarfile

import pytest
from playwright.sync_api import expect

from tests.support import images
from tests.support.boxes import run
from tests.support.browser import MARKUP, look_at, press, printed_link
from tests.support.daemon import wait_for


def visit(page, name):
    page.get_by_role("link", name=name, exact=True).last.click()


@pytest.fixture
def page(browser, daemon, name):
    """Closed before the sandboxes of `name` are deleted under it."""
    page = browser.new_page()
    page.goto(f"{daemon.url}/#/snapshots")
    page.get_by_label("Token").fill(daemon.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Snapshots", exact=True)).to_be_visible()
    yield page
    page.close()


def test_from_the_printed_link_through_the_list(browser, new_daemon):
    daemon, page = new_daemon().start(), browser.new_page()
    link = printed_link(wait_for(lambda: "sign-in" in daemon.log and daemon.log))
    page.goto(link)
    expect(page.get_by_text("No sandboxes yet")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    look_at(page, "empty")

    press(page, "New sandbox")
    (box := page.get_by_role("dialog").get_by_label("Name")).fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("A name is 1 to 128")
    look_at(page, "create")
    box.fill(" Nico ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Started in a new container")).to_be_visible()

    for n in range(55):
        daemon.client.sandbox(f"user_{n}", wake=False, labels={"team": MARKUP})
    visit(page, "Sandboxes")
    expect(page.locator("tbody tr")).to_have_count(50)
    press(page, "Next")
    expect(page.locator("tbody tr")).to_have_count(6)
    expect(page.get_by_role("button", name="Previous")).to_be_focused()
    expect(row := page.get_by_role("row", name="Nico")).to_contain_text("MB")
    expect(page.get_by_text(f"team={MARKUP}")).to_have_count(5)
    look_at(page, "sandboxes")
    page.keyboard.press("/")
    page.keyboard.type("nIc")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Pause Nico")
    expect(row).to_contain_text("paused")
    press(page, "Stop Nico")
    expect(row).to_contain_text("stopped")

    browser.expected += ["409", "401", "503", "ERR_CONNECTION_REFUSED"]
    press(page, "New sandbox")
    box.fill("Nico")
    press(page, "Create")
    expect(page.get_by_role("dialog")).to_contain_text("named 'Nico' already")
    expect(page.get_by_role("button", name="Create")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="New sandbox")).to_be_focused()
    press(page, "Fork Nico")
    page.get_by_label("Name of the fork").fill("copy")
    press(page, "Fork")
    expect(page.get_by_role("heading", name="copy")).to_be_visible()
    browser.expected.append("(Not Found) at /v1/sandboxes/copy")  # the view may ask once more as it goes
    press(page, "Delete copy")
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Sandboxes")).to_be_visible()
    assert [info.name for info in daemon.client.sandboxes(search="o")] == ["Nico"]

    daemon.stop()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    daemon.start()
    expect(page.get_by_text("does not answer")).to_be_hidden()
    press(page, "Sign out")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    look_at(page, "sign-in")
    page.get_by_label("Token").fill(daemon.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Sandboxes")).to_be_visible()
    browser.expected.append("(Not Found) at /v1/sandboxes/no@body")
    page.goto(f"{daemon.url}/#/sandboxes/no%40body")
    expect(page.get_by_role("alert")).to_contain_text("no sandbox named 'no@body'")
    look_at(page, "missing")
    page.close()


def test_looking_at_a_sandbox_neither_keeps_it_awake_nor_wakes_it(page, daemon, small):
    small.update(services={"web": {"command": f"echo '{MARKUP}'; sleep 999"}}, network={"mode": "none"})
    small.exec("wget -q http://refused.test/")
    page.goto(f"{daemon.url}/#/sandboxes/{small.name}/commands")
    box = page.get_by_label("Command", exact=True)
    box.fill(f"cd /tmp; printf '1%%\\r\\033[1m%s\\n' '{MARKUP}'; exit 3")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Output").first).to_have_text(MARKUP)
    expect(page.get_by_text("exit 3", exact=True)).to_have_count(2)
    box.fill("pwd; sleep 999")
    press(page, "Run")
    expect(page.get_by_label("Output").first).to_have_text("/tmp")
    press(page, "Kill")
    expect(page.get_by_text("exit 137")).to_have_count(2)
    small.spawn("sleep 888")
    page.get_by_text("sleep 888").click()
    press(page, "Kill this command")

    other = page.context.new_page()
    other.goto(f"{daemon.url}/#/sandboxes/{small.name}/services")
    expect(other.get_by_label("Log of web")).to_contain_text(MARKUP)
    expect(page.get_by_text("exit 137")).to_have_count(3)
    small.update(idle_timeout=4)  # longer than the page takes between looks
    expect(page.get_by_text("stopped", exact=True)).to_be_visible()
    other.close()
    page.reload()
    page.get_by_text("cd /tmp; printf").click()
    expect(page.locator("details[open] pre")).to_contain_text(f"exit 3\n{MARKUP}")
    look_at(page, "commands")
    visit(page, "Services")
    expect(page.get_by_label("Log of web")).to_contain_text(MARKUP)
    look_at(page, "services")
    visit(page, "Previews")
    press(page, "Expose a port")
    page.get_by_label("Port", exact=True).fill("8080")
    press(page, "Expose")
    expect(page.get_by_role("link", name="//8080.")).to_have_attribute("href", small.expose(8080).link)
    look_at(page, "previews")
    visit(page, "Network")
    expect(page.get_by_role("row", name="refused.test")).to_contain_text("none")
    look_at(page, "network")
    visit(page, "Timeline")
    expect(page.get_by_text("Went idle")).to_be_visible()
    look_at(page, "timeline")
    assert small.info().state == "stopped" and len(list(small.sessions())) == 1


def test_snapshots(page, daemon, small, name):
    file = f"/w/{MARKUP} #1?50%+é.html"
    small.write_file(file, "same\n--old\n")
    first = small.snapshot(MARKUP)
    small.write_file(file, f"same\n{MARKUP}\n")
    run(small, "printf 'a\\0' > /w/binary; ln -s '<i>' /w/link; mkdir /w/many; cd /w/many; touch $(seq 300)")
    second = small.snapshot()
    fork = small.fork(f"{name}-fork").info().snapshot

    page.goto(f"{daemon.url}/#/snapshots?sandbox={small.name}")
    expect(page.locator("rect.stored")).to_have_count(2)
    look_at(page, "snapshots")
    visit(page, second.id[:8])
    expect(page.locator("summary", has_text="many/")).to_contain_text("300 files")
    expect(page.locator(".patch .bad")).to_have_text("---old")
    expect(page.locator(".patch .good")).to_have_text(f"+{MARKUP}")
    look_at(page, "changes")
    visit(page, first.id[:8])  # its parent
    expect(page.get_by_role("heading", name=first.id[:8])).to_be_visible()
    page.get_by_label("Against").fill(fork[:8])
    page.keyboard.press("Enter")
    expect(page.locator(".patch .bad")).to_have_text(f"-{MARKUP}")

    page.goto(f"{daemon.url}/#/snapshots/{second.id}/lineage")
    expect(page.locator(".timeline strong")).to_have_text([f"{name}-fork", small.name, small.name])
    look_at(page, "lineage")
    visit(page, "Files")
    visit(page, "w/")
    expect(page.get_by_text("→ <i>")).to_be_visible()
    look_at(page, "files")
    with page.expect_download() as got:
        visit(page, "Download as tar")
    with tarfile.open(got.value.path()) as archive:
        assert len(archive.getnames()) == 305
    visit(page, file[3:])
    expect(page.locator("pre.file")).to_have_text(f"same\n{MARKUP}\n")
    look_at(page, "file")
    with page.expect_download() as got:  # even when it is opened as a page would be
        page.get_by_role("link", name="Download").evaluate("link => { location = link.href }")
    assert got.value.path().read_text() == f"same\n{MARKUP}\n"

    press(page, "Label")
    page.get_by_role("textbox").fill("<i>good")
    press(page, "Save")
    expect(page.get_by_text("<i>good")).to_be_visible()
    page.goto(f"{daemon.url}/#/snapshots/{first.id}")
    expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()
    press(page, "Roll back")
    press(page, "Roll back")
    expect(page.get_by_text("Stopped for a rollback")).to_be_visible()
    assert small.read_file(file) == b"same\n--old\n"


def test_failing_services_and_outdated_images_are_marked(page, daemon, name, request):
    api, tag = images.engine().api, f"sandboxd-test-moving:{name}"
    api.tag(images.busybox(), *tag.split(":"))
    request.addfinalizer(lambda: api.remove_image(tag, force=True))
    daemon.client.sandbox(name, image=tag, services={"web": {"command": "exit 1"}})
    visit(page, "Sandboxes")
    expect(row := page.get_by_role("row", name=name)).to_contain_text("web failing", timeout=60_000)
    expect(row).not_to_contain_text("outdated")
    api.tag(images.default(), *tag.split(":"), force=True)
    expect(row).to_contain_text("image outdated")
