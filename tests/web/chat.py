"""What a user does on the chat page."""

from playwright.sync_api import expect

from tests.support.browser import look_at


def say(page, words):
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_label("Message", exact=True).fill(words)
    page.keyboard.press("Enter")


def enter(browser, server, box, look=False):
    page = browser.new_page()
    page.goto(server.link)
    if look:
        look_at(page, "chat-start")
    page.get_by_label("Sandbox").fill(box.name)
    page.keyboard.press("Enter")
    expect(page.get_by_text("What shall we do")).to_be_visible()
    if look:
        look_at(page, "chat-empty")
    return page
