import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from sandbox_agent import Agent, Conversations, RunContext
from sandbox_agent.history.transcript import FOLDER
from tests.support import images
from tests.support.launcher import Program
from tests.support.model import ScriptedModel


@pytest.fixture
def model():
    """Fails the test if the agent sends what the real API would refuse."""
    with ScriptedModel() as model:
        yield model
    assert model.refusals == []


@pytest.fixture(autouse=True)
def database_url(request, tmp_path, monkeypatch):
    """So that no test writes to the developer's own conversations."""
    url = f"sqlite:///{tmp_path}/conversations.db"
    if getattr(request, "param", None) == "postgresql":
        url = request.getfixturevalue("postgres").new_url()
    monkeypatch.setenv("SANDBOXD_AGENT_DATABASE_URL", url)
    return url


@pytest.fixture(scope="session")
def shared_box(daemon):
    box = daemon.client.sandbox(f"agent-{uuid.uuid4().hex[:8]}", image=images.busybox())
    yield box
    box.delete()


@pytest.fixture
def idle_box(shared_box):
    """For tests that neither stop nor delete it, since a container each would be slow."""
    shared_box.exec(f"rm -rf /tmp/* skills conversations.jsonl *.md .agents .claude {FOLDER}/*").check()
    return shared_box


@pytest.fixture
def new_agent(model):
    return lambda **options: Agent(**{"client": model.client(), "conversations": Conversations(), **options})


@pytest.fixture
def run(model, new_agent):
    """Scripts the model, and runs a new agent in `box`. Its events are kept in `run.events`."""

    def run(box, *steps, prompt="Do it.", conversation=None, approvals=None, **options):
        model.script(*steps)
        run.events = []
        return new_agent(**options).run_sync(
            prompt,
            context=RunContext(box),
            conversation=conversation,
            approvals=approvals,
            on_event=run.events.append,
        )

    return run


@pytest.fixture
def user_env(model, tmp_path, database_url):
    """For a program that sees the daemon, the scripted model and none of the user's own settings."""

    def make(daemon, **env):
        ours = {key: value for key, value in daemon.env.items() if not key.startswith("ANTHROPIC_")}
        ours |= model.env | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": None}
        ours |= {"SANDBOXD_AGENT_DATABASE_URL": database_url} | env
        return {key: value for key, value in ours.items() if value is not None}

    return make


@pytest.fixture
def cli(user_env):
    """Starts `sandbox-agent`."""
    with ExitStack() as stack:

        def start(daemon, *arguments, stdio=subprocess.PIPE, **env):
            process = Program(
                [Path(sys.executable).with_name("sandbox-agent"), *arguments],
                env=user_env(daemon, **env),
                stdin=stdio,
                stdout=stdio,
                stderr=stdio,
                encoding="utf-8",
                preexec_fn=lambda: signal.signal(
                    signal.SIGINT, signal.SIG_DFL
                ),  # a background job ignores it
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
