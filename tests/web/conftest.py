from urllib.parse import urlsplit

import pytest

from tests.agent.conftest import cli, database_url, model, user_env  # noqa: F401
from tests.support.browser import chromium, printed_link
from tests.support.daemon import free_port


@pytest.fixture
def browser():
    """Fails the test on any error in a page, but those that it has listed in `expected`."""
    with chromium() as context:
        errors, context.expected = [], []

        def note(message):
            if message.type == "error":
                errors.append(f"{message.text} at {urlsplit(message.location['url']).path}")

        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        context.on("console", note)
        context.on("request", lambda sent: "//127.0.0.1:" in sent.url or errors.append(sent.url))
        yield context
    assert [error for error in errors if not any(text in error for text in context.expected)] == []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Pages close before any fixture ends, or they would go on asking a server that has gone."""
    try:
        return (yield)
    finally:
        for page in item.funcargs["browser"].pages if "browser" in item.funcargs else ():
            page.close()


@pytest.fixture
def serve(cli, daemon):  # noqa: F811
    port = str(free_port())

    def start(*flags):
        process = cli(daemon, "serve", "--port", port, *flags)
        process.link = printed_link(process.stdout.readline() or process.stderr.read())
        return process

    return start
