"""In the console: what did the agent change, and how is it put back?"""

from playwright.sync_api import expect

from sandbox_agent import Agent, Conversations, RunContext
from tests.agent.helpers import picture
from tests.support.browser import MARKUP, look_at, press
from tests.support.model import bash
from tests.web.test_console import page, visit  # noqa: F401

PROMPT = f"Raise the rate. {MARKUP}"
WORK = "python3 -m venv --without-pip env; sed -i s/0.19/0.91/ shop/rates.py; rm shop/prices.csv"


def test_an_agents_changes_are_found_and_put_back_in_five_clicks(page, daemon, name, model, database_url):  # noqa: F811
    box, old = daemon.client.sandbox(name), {"shop/rates.py": b"VAT = 0.19\n", "shop/prices.csv": b"tea,3\n"}
    for path, content in old.items():
        box.write_file(path, content)
    model.script(bash(WORK), "Done.")
    Agent(client=model.client(), conversations=Conversations(database_url)).run_sync(
        PROMPT, context=RunContext(box)
    )
    box.stop(evict=True)

    page.goto(f"{daemon.url}/#/sandboxes/{name}")
    turn = page.locator(".timeline > .turn")
    expect(turn).to_contain_text(PROMPT)
    expect(turn.locator(".paths code").first).to_have_text("/workspace/shop/prices.csv")
    expect(page.locator(".timeline .command code")).to_have_text([f"$ {WORK}"])
    look_at(page, "story")
    turn.get_by_role("link", name="Show changes").click()
    expect(page.locator(".patch .good")).to_have_text("+VAT = 0.91")
    expect(page.locator("summary", has_text="/workspace/env/")).to_contain_text("generated")
    look_at(page, "tree")
    for path in old:
        press(page, f"Put back /workspace/{path}")
        expect(page.get_by_role("dialog").locator(".patch .good")).to_have_text(f"+{old[path].decode()}")
        look_at(page, "preview")
        assert path == "shop/prices.csv" or box.info().state == "stopped"
        press(page, "Put back")
        expect(page.get_by_role("dialog")).to_be_hidden()
    assert {path: box.read_file(path) for path in old} == old

    press(page, "Undo the restore of /workspace/shop/prices.csv")
    expect(page.get_by_role("dialog")).to_contain_text("1 deleted")
    press(page, "Undo")
    expect(page.get_by_text("Undid the restore")).to_be_visible()
    assert box.exec("ls shop").stdout == "rates.py\n"
    page.locator("summary", has_text="/workspace/env/").locator("code").click()
    expect(page.get_by_text("pyvenv.cfg")).to_be_visible()
    page.locator("summary", has_text="rates.py").get_by_role("link", name="History").click()
    expect(page.locator(".changes summary .badge")).to_have_text(["modified", "modified", "added"])
    expect(page.locator(".patch .good")).to_have_text("+VAT = 0.19")
    look_at(page, "history")
    visit(page, "Changes")
    visit(page, "compare with its first snapshot")
    expect(page.get_by_role("button", name="Put back /workspace/shop/prices.csv")).to_be_visible()
    visit(page, "Files")
    expect(page.get_by_role("navigation", name="Path")).to_have_text("All files / workspace")
    visit(page, "Commands")
    expect(page.locator(".list summary")).to_have_count(2)
    page.get_by_label("internal commands").check()
    expect(page.get_by_text("cat >>").first).to_be_visible()


def test_two_points_are_compared_with_their_images_and_a_reader_gets_no_buttons(
    browser, daemon, small, request
):
    ids = []
    for size in (10, 20, 30):
        small.write_file(f"/w/{MARKUP}.png", picture(size, size))
        ids.append(small.snapshot().id)
    token = daemon.client.create_token(small.name, sandboxes=[small.name], read_only=True).token
    request.addfinalizer(lambda: daemon.client.revoke_token(small.name))
    page = browser.new_page()  # noqa: F811
    page.goto(f"{daemon.url}/#/sandboxes/{small.name}")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    for snapshot in (ids[2], ids[0]):
        page.get_by_label(f"Compare snapshot {snapshot[:8]}").click()
    expect(page.locator("canvas")).to_have_count(2)
    assert page.locator("canvas").evaluate_all("all => all.map(each => each.width)") == [10, 30]
    look_at(page, "images")
    assert page.locator("main button").all_inner_texts() == ["Compare"]
