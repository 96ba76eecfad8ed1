"""Runs the examples in the installed SDK's own README, and ours. Run by test_sdk.py."""

import ast
import asyncio
import inspect
import os
import re
from contextlib import suppress
from importlib.metadata import metadata
from pathlib import Path

import pytest
from vercel import sandbox
from vercel.api import session

from sandboxd import Client, NotFoundError
from tests.vercel.local import BASE_URL

NATIVE = Client()
EXAMPLE = re.compile(r"```python\n(.*?)```", re.DOTALL)
THEIRS = EXAMPLE.findall(metadata("vercel-sandbox").get_payload())
NEEDS_VERCEL = [text for text in THEIRS if re.search("drive|network_id", text)]
NAMES = ("workspace", "production-agent", "debug-agent", "restored-workspace", "shop")


@pytest.fixture(scope="module")
def state():
    """What the examples take as given. Later ones also use the variables of earlier ones."""
    runner, names = asyncio.Runner(), {"sandbox": sandbox, "session": session}

    async def prepare():
        names["instance"] = await sandbox.create_sandbox(name="production-agent")
        await names["instance"].fs.write_text("script.py", "print('ran')")
        snapshot = await names["instance"].snapshot()
        await sandbox.create_sandbox(name="workspace", source=sandbox.SnapshotSource(snapshot_id=snapshot.id))
        return snapshot.id

    stand_ins = {"snap_123": runner.run(prepare()), "my-repository:latest": os.environ["TEST_IMAGE"]}
    yield runner, names, stand_ins | {"my-command": "hostname"}
    for name in NAMES:
        with suppress(NotFoundError):
            NATIVE.sandbox(name, create=False).delete(purge=True)


def run(text, runner, names):
    code = compile(text, "example", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(running := eval(code, names)):
        runner.run(running)


def test_few_are_left_out():
    assert len(NEEDS_VERCEL) == 4 and len(THEIRS) == 19


@pytest.mark.parametrize("text", [text for text in THEIRS if text not in NEEDS_VERCEL], ids=THEIRS.index)
def test_theirs(state, text):
    runner, names, stand_ins = state
    for placeholder, value in stand_ins.items():
        text = text.replace(placeholder, value)
    instance = names["instance"]
    run(text, runner, names)
    names |= {"sandbox": sandbox, "instance": instance}


def test_ours(capsys):
    [text] = EXAMPLE.findall((Path(__file__).parents[2] / "docs/guides/vercel.md").read_text())
    assert "http://127.0.0.1:7450/vercel" in text
    exec(text.replace("http://127.0.0.1:7450/vercel", BASE_URL), {})
    assert capsys.readouterr().out == "still here\n"
    NATIVE.sandbox("shop", create=False).delete()
