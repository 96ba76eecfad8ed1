"""The Settings and Usage tabs."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, look_at, press
from tests.web.console import follow, open_console

SECRET = {"domain": "api.example.com", "value": "Bearer hidden-value"}


def save(page):
    """Press the button, and return the body of the request."""
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        press(page, "Save changes")
    return sent.value.post_data_json


def type_across(page, *texts):
    for text in texts:
        page.keyboard.type(text)
        page.keyboard.press("Tab")


def test_only_changed_settings_are_sent(browser, daemon, name):
    env = {"A": MARKUP, "LINES": "\none\r\ntwo"}
    box = daemon.client.sandbox(name, wake=False, env=env, labels={"a": "1"}, secrets={"api": SECRET})
    page = open_console(browser, daemon, f"sandboxes/{name}/settings")
    expect(page.get_by_label("Domain of the secret")).to_have_value("api.example.com")
    expect(page.get_by_label("New value of the secret")).to_have_value("")
    expect(page.get_by_label("Unit of Delete after").locator(":checked")).to_have_text("days")
    look_at(page, "settings")
    press(page, "Save changes")
    expect(page.get_by_text("Nothing has changed")).to_be_visible()

    page.get_by_label("Disk (MiB)").fill("")
    page.get_by_role("spinbutton", name="Pause after").fill("1.1")
    page.get_by_label("Unit of Pause after").select_option("hours")
    assert save(page) == {"disk_mb": None, "idle_timeout": 3960, "pause_for": 24 * 3600}
    expect(page.get_by_text("Saved disk_mb, idle_timeout")).to_be_visible()
    expect(page.get_by_role("spinbutton", name="Pause after")).to_have_value("66")
    expect(page.get_by_label("Unit of Pause after").locator(":checked")).to_have_text("minutes")

    press(page, "Add a variable")
    type_across(page, "B", "new")
    press(page, "Add a secret")
    type_across(page, "other", "example.com", "", "value")
    page.get_by_label("May connect to").select_option("allowlist")
    page.get_by_role("textbox", name="Allowed destinations").fill("example.com\n*.example.com\n")
    assert save(page).keys() == {"env", "network", "secrets"}
    expect(page.get_by_text("Saved env, network, secrets")).to_be_visible()
    info = box.info()
    assert (info.env, info.network.allow) == (env | {"B": "new"}, ["example.com", "*.example.com"])
    assert (list(info.secrets), info.state) == (["api", "other"], "stopped")

    browser.expected.append("422")
    page.get_by_label("Memory (MiB)").fill("1")
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("memory_mb")
    look_at(page, "settings-refused")
    box.update(labels={"a": "1", "theirs": "2"})
    press(page, "Remove the label a")
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("labels was changed elsewhere")
    page.get_by_label("Services as JSON").fill("{")
    press(page, "Save changes")
    expect(page.get_by_role("alert")).to_contain_text("Services as JSON")


def test_unsaved_edits_stay_until_they_are_saved_or_discarded(browser, daemon, name):
    box = daemon.client.sandbox(name, wake=False, labels={"a": "1"})
    page = open_console(browser, daemon, f"sandboxes/{name}/settings")
    memory = page.get_by_label("Memory (MiB)")
    memory.fill("777")
    follow(page, "Usage")
    expect(memory).to_have_count(0)
    follow(page, "Settings")
    expect(memory).to_have_value("777")
    look_at(page, "settings-unsaved")
    box.update(memory_mb=999)
    press(page, "Discard changes")
    expect(memory).to_have_value("999")
    expect(page.get_by_text("You have unsaved changes")).to_have_count(0)

    press(page, "Remove the label a")
    page.on("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as warning:
        page.close(run_before_unload=True)
    assert warning.value.type == "beforeunload"
    assert save(page) == {"labels": {}}
    expect(page.get_by_role("button", name="Discard changes")).to_be_hidden()


@pytest.mark.slow
def test_graphs_neither_wake_a_sandbox_nor_keep_it_awake(browser, daemon, small):
    small.stop()
    page = open_console(browser, daemon, f"sandboxes/{small.name}/usage")
    expect(page.get_by_text("only while the sandbox runs")).to_be_visible()
    expect(page.locator(".graph rect")).to_have_count(2)
    assert small.info().state == "stopped"

    small.exec("timeout 5 sh -c 'while :; do :; done'")
    page.wait_for_function("() => document.querySelector('.graph path')?.getAttribute('d').includes('L')")
    expect(page.get_by_role("img", name="Memory: last")).to_be_visible()
    small.update(idle_timeout=4)  # longer than the page takes between samples
    expect(page.locator(".graph rect")).to_have_count(4)
    look_at(page, "usage")
