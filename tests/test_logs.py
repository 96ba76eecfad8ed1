import asyncio
import io
import json
import logging
import sys
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd import logs
from sandboxd.config import Config
from sandboxd.lifecycle import Context
from sandboxd.lifecycle.daemons import Daemons
from sandboxd.threads import Executor, Threads
from tests.support import launcher

log = logging.getLogger("sandboxd")


@pytest.fixture
def written():
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(logs.TextLines())
    log.addHandler(handler)
    yield handler.stream
    log.removeHandler(handler)


def test_a_requests_id_follows_its_work_but_not_what_it_leaves_in_the_background(written):
    async def say(what):
        log.warning(what)

    async def request():
        ctx = Context(Config.model_construct(), *[mock.Mock()] * 3, Daemons())
        logs.request_id.set("r1")
        await ctx.tasks.background("speak", say("background"))
        await ctx.sessions.with_lock("name", lambda: say("locked"))
        await Threads("outer", 1)(lambda: Executor(1).submit(log.warning, "thread").result())

    asyncio.run(request())
    said = [line.partition("WARNING ")[2] for line in written.getvalue().splitlines()]
    assert said == ["background", "[r1] locked", "[r1] thread"]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.sampled_from('a "\\\n\r\x0b\x1b\x85\u2028\udcff%')))
def test_no_text_begins_a_line_or_steers_a_terminal(text):
    record = logging.LogRecord(
        "sandboxd", logging.ERROR, "", 0, "%s", (text,), (None, RuntimeError(text), None)
    )
    _, *rest = lines = logs.TextLines().format(record).splitlines()
    assert len(rest) == 2 and all(line.startswith("  ") for line in rest) and "".join(lines).isprintable()
    [line] = logs.JsonLines().format(record).splitlines()
    assert line.isprintable() and json.loads(line)["message"] == text.rstrip()


def test_a_traceback_has_every_cause_but_none_of_their_input(written):
    secret = "hunter2"
    try:
        try:
            int(secret)
        except ValueError as error:
            raise ExceptionGroup("both", [KeyError(secret), OSError(2, "No such file", secret)]) from error
    except ExceptionGroup:
        log.exception("Failed")
    text = written.getvalue()
    assert all(part in text for part in ("int(secret)", "ValueError", "KeyError", ": No such file"))
    assert secret not in text


def test_a_failure_to_start_is_json_too(daemon):
    command = [sys.executable, "-m", "sandboxd", "serve", "--log-format", "json", "--port", "0"]
    done = launcher.run(command, env=daemon.env)
    line = json.loads(done.stdout + done.stderr)
    assert (done.returncode, line["level"]) == (1, "error") and "Another sandboxd" in line["message"]
