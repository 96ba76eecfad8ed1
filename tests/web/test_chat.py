import signal

from playwright.sync_api import expect

from tests.agent.helpers import exists, sleeping, times_run, until
from tests.support.browser import MARKUP, look_at, press
from tests.support.daemon import wait_for
from tests.support.model import Reply, bash, cited, found, search, thinking, tool_use
from tests.web.chat import enter, say

ANSWER = f"""## Plan {MARKUP}

1. **Read** `{MARKUP}`
   - a_b_c, *this* and 2 * 3 * 4
2. [Go](https://example.com/a_(b)) [stay](javascript:injected=1) ![chart](https://example.com/x.png)

| a | b |
|---|---|
| 1 | x \\| y |

> Quoted

```html
{MARKUP}
```
"""


def test_a_turn_with_all_its_parts_live_and_read_again(browser, serve, model, small):
    query = search(MARKUP)
    model.script(
        Reply("Void", "more", fault="overloaded_error"),
        Reply(
            thinking(MARKUP),
            query,
            found(query, "https://example.com/a"),
            cited("So.", "https://example.com/a"),
            bash(f"echo '{MARKUP}' | tee memories.md; exit 3"),
        ),
        tool_use("task", {"prompt": MARKUP}),
        Reply(ANSWER),
    )
    model.script(bash("echo inner"), Reply("**Summed** up."), thread=MARKUP)
    page = enter(browser, serve("--tool", "task", "--tool", "web_search"), small, look=True)
    say(page, f"Do {MARKUP}")
    for _ in ("live", "stored"):
        expect(page.locator(".ending")).to_contain_text("Finished · $0.")
        expect(page.locator("main > header")).to_contain_text("% from cache")
        expect(page.locator(".user")).to_have_text(f"Do {MARKUP}")
        expect(page.locator(".terminal").locator("visible=true")).to_have_text(MARKUP)
        expect(page.get_by_text("exit 3", exact=True)).to_be_visible()
        expect(page.get_by_text("Void")).to_have_count(0)
        expect(page.locator(".sources a")).to_have_attribute("href", "https://example.com/a")
        expect(page.get_by_text("$ echo inner")).to_be_hidden()
        page.get_by_text("Subagent:").click()
        expect(page.get_by_text("$ echo inner")).to_be_visible()
        answer = page.locator(".markdown").last
        assert answer.locator("h4, ol > li > ul > li, em, td, blockquote, pre").all_inner_texts() == [
            f"Plan {MARKUP}", "a_b_c, this and 2 * 3 * 4", "this", "1", "x | y", "Quoted", MARKUP
        ]  # fmt: skip
        links = answer.locator("a").evaluate_all("links => links.map(link => link.href)")
        assert links == ["https://example.com/a_(b)", "https://example.com/x.png"]
        look_at(page, "chat-turn")
        page.reload()
    press(page, "Memory")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    look_at(page, "chat-memory")
    page.keyboard.press("Escape")
    press(page, "Undo")
    expect(page.get_by_role("dialog")).to_contain_text("remove  /memories.md")
    look_at(page, "chat-undo")
    press(page, "Undo")
    expect(page.get_by_label("Message", exact=True)).to_have_value(f"Do {MARKUP}")
    expect(page.locator(".user")).to_have_count(0)
    assert not exists(small, "memories.md")


def test_the_run_outlasts_a_reload_and_the_server(browser, serve, model, small):
    server = serve()
    model.script(bash(f"echo x >> /tmp/ran; echo begun; {until('/tmp/go')}; echo ended"), Reply("All done."))
    page = enter(browser, server, small)
    say(page, "Wait.")
    expect(page.locator(".terminal")).to_have_text("begun")
    page.reload()
    (other := browser.new_page()).goto(page.url)
    browser.expected += ["net::ERR_"]
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for tab in (page, other):
            expect(tab.locator(".terminal")).to_have_text("begun")
            expect(tab.get_by_text("connection is lost")).to_be_hidden()
        server.send_signal(ending)
        server.wait(60)
        expect(page.get_by_text("connection is lost")).to_be_visible()
        server = serve()
    small.write_file("/tmp/go", "")
    for tab in (page, other):
        expect(tab.get_by_text("All done.")).to_be_visible()
        expect(tab.locator(".terminal")).to_have_text("begun\nended")
    assert times_run(small) == 1 and len(model.requests) == 2

    model.script(bash("echo asleep; sleep 611"))
    say(page, "Sleep.")
    expect(other.locator(".terminal").last).to_have_text("asleep")
    look_at(other, "chat-running")
    press(other, "Stop")
    expect(page.locator(".ending.notice")).to_contain_text("Its commands were killed.")
    assert not sleeping(small)


def test_approvals_and_a_limit(browser, serve, model, small):
    calls = bash(f"echo x >> /tmp/ran; {until('/tmp/go')}"), bash("touch /tmp/no #\u202e")
    model.script(Reply(*calls), Reply("Done."))
    page = enter(browser, serve("--ask", "--max-rounds", "1"), small)
    say(page, "Go.")
    expect(page.get_by_role("button", name="Approve")).to_have_count(2)
    page.reload()
    expect(page.get_by_text("#\\u{202e}")).to_be_visible()
    look_at(page, "chat-approval")
    page.get_by_role("button", name="Approve").first.click()
    cards = page.locator(".call .badge")
    expect(cards).to_have_text(["running", "needs approval"])
    wait_for(lambda: times_run(small))
    page.reload()
    expect(cards).to_have_text(["running", "needs approval"])
    small.write_file("/tmp/go", "")
    expect(cards).to_have_text(["exit 0", "needs approval"])
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    page.get_by_label("Reason").fill(MARKUP)
    press(page, "Deny")
    expect(page.locator(".ending.notice")).to_contain_text("The limit of 1 round was reached.")
    expect(cards).to_have_text(["exit 0", "denied"])
    assert len(model.requests) == 1 and times_run(small) == 1 and not exists(small, "/tmp/no")
    look_at(page, "chat-limit")
    page.reload()
    expect(cards).to_have_text(["exit 0", "denied"])
    press(page, "Continue")
    expect(page.locator(".ending")).to_contain_text("Finished")
    assert MARKUP in model.told

    model.script(bash("touch /tmp/no"), Reply("As you wish."))
    say(page, "More.")
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    say(page, "Never mind.")
    expect(page.get_by_text("As you wish.")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    browser.expected += ["422"]
    say(page, long := "x" * 2_000_001)
    expect(page.locator(".composer .problem")).to_contain_text("over 2,000,000 characters")
    wait_for(lambda: page.get_by_label("Message", exact=True).input_value() == long)
