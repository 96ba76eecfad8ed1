import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from sandbox_agent import Agent, RunContext
from tests.support import images
from tests.support.model import ScriptedModel


@pytest.fixture
def model():
    """Fails the test if the agent sends what the real API would refuse."""
    with ScriptedModel() as model:
        yield model
    assert model.refusals == []


@pytest.fixture(scope="module")
def idle_box(daemon):
    """Shared by tests in which the model is the subject, since a container each would be slow."""
    box = daemon.client.sandbox("agent-shared", image=images.busybox())
    yield box
    box.delete()


@pytest.fixture
def run(model):
    """Scripts the model, and runs a new agent in `box`."""

    def run(box, *steps, **options):
        model.script(*steps)
        return Agent(client=model.client(), **options).run_sync("Do it.", context=RunContext(box))

    return run


@pytest.fixture
def cli(model, tmp_path):
    """Starts `sandbox-agent run`, which sees the scripted model and none of the user's own settings."""
    with ExitStack() as stack:

        def start(daemon, *arguments, **env):
            ours = {key: value for key, value in daemon.env.items() if not key.startswith("ANTHROPIC_")}
            ours |= model.env | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": None, "PYTHONUTF8": "1"} | env
            process = subprocess.Popen(
                [Path(sys.executable).with_name("sandbox-agent"), "run", *arguments],
                env={key: value for key, value in ours.items() if value is not None},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
