import sys
from pathlib import Path

import pytest

from tests.support import launcher
from tests.support.model import Reply, bash, cited, found, search, tool_use

EXAMPLES = Path(__file__).parents[2] / "agent/examples"


@pytest.fixture
def example(user_env, daemon, idle_box):
    def run(script, *words, input=""):
        command = [sys.executable, EXAMPLES / script, idle_box.name, *words]
        done = launcher.run(command, input, env=user_env(daemon))
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_report(example, model):
    model.script(bash("uname"), '{"system": "Linux", "languages": ["sh", "awk"]}')
    assert example("report.py") == "Linux: sh, awk\n"


def test_support(example, model, idle_box):
    model.script(tool_use("refund", {"order": 7}), lambda _: model.told)
    assert example("support.py", "free", "Refund 7.", input="y\n").endswith(
        f"7 of {idle_box.name} is refunded.\n"
    )
    assert model.requests[0]["model"] == "claude-haiku-5-5"


def test_research(example, model):
    asked, url = search("tides"), "https://example.com/tides"
    model.script(Reply(asked, found(asked, url), cited("At six.", url)), thread="Find the tides.")
    model.script(tool_use("task", {"prompt": "Find the tides."}), "High tide is at six.")
    assert example("research.py", "When?") == f"\n[task]\nHigh tide is at six.\n[completed, $0.0002]\n{url}\n"
