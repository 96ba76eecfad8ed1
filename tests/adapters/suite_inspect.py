"""Real evals, Inspect's conformance checks, and what those leave out. Run by test_suites.py.

Nothing here imports the adapter: Inspect has to find it by its entry point.
"""

import anyio
import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import OutputLimitExceededError, SandboxUnavailableError, sandbox
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

from sandboxd import Client, NotFoundError
from tests.adapters.support import BUSYBOX, PREFIX, assert_cancelling_kills

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def environment():
    kind = registry_find_sandboxenv("sandboxd")
    environments = await kind.sample_init("self check", None, {})
    yield environments["default"]
    await kind.sample_cleanup("self check", None, environments, False)


@pytest.fixture
def evaluate(tmp_path):
    def run(samples, steps, config, model="mockllm/model", **options):
        task = inspect_ai.Task(samples, solver=steps, sandbox=config, name=PREFIX)
        options |= {"ctl_server": False, "display": "none"}
        [log] = inspect_ai.eval(task, model=model, log_dir=str(tmp_path), **options)
        return log

    return run


def left():
    return list(Client().sandboxes(labels={"inspect/task": PREFIX}))


def scripted(messages, tools, tool_choice, config):
    """Runs its prompt as a command, then repeats the output."""
    last = messages[-1]
    if last.role == "tool":
        output = ModelOutput.from_content("mockllm", last.text)
    else:
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": last.text})
    output.usage = ModelUsage()  # or the mock would download a tokenizer to count
    return output


@solver
def failing():
    async def solve(state, generate):
        output = await sandbox().exec(["sh", "-c", "echo $FLAVOUR $(readlink -f /bin/sh)"])
        raise RuntimeError(output.stdout)

    return solve


def test_each_sample_has_a_sandbox_which_is_then_deleted(evaluate):
    samples = [
        Sample("cat made && ls", files={f"given-{n}": "text"}, setup=f"echo {n} >> made") for n in (1, 2)
    ]
    model = get_model("mockllm/model", custom_outputs=scripted)
    log = evaluate(samples, [use_tools(bash()), generate()], "sandboxd", model)
    assert log.status == "success", log.error
    output = [sample.output.completion.split() for sample in log.samples]
    assert output == [["1", "given-1", "made"], ["2", "given-2", "made"]]
    assert not left()


def test_settings_apply_and_a_failed_sample_is_cleaned_up(evaluate, tmp_path):
    (tmp_path / "box.yaml").write_text(f"image: {BUSYBOX}\nenv: {{FLAVOUR: salt}}\n")
    log = evaluate([Sample("")], failing(), ("sandboxd", str(tmp_path / "box.yaml")))
    assert "salt /bin/busybox" in log.error.message
    assert not left()


def test_a_sandbox_can_be_kept_and_deleted_later(evaluate, capsys):
    evaluate([Sample("", id="kept")], failing(), ("sandboxd", BUSYBOX), sandbox_cleanup=False)
    [kept] = left()
    assert (kept.image, kept.labels["inspect/sample"]) == (BUSYBOX, "kept")
    assert f"sandboxd shell {kept.name}" in capsys.readouterr().out

    clean_up = registry_find_sandboxenv("sandboxd").cli_cleanup
    other = Client().sandbox(f"{PREFIX}-other", wake=False)
    with pytest.raises(NotFoundError, match="Inspect has left no sandbox"):
        anyio.run(clean_up, other.name)
    anyio.run(clean_up, kept.name)
    assert not left() and other.info()


@pytest.mark.parametrize("name", self_check.__all__)
async def test_self_check(environment, name):
    await getattr(self_check, name)(environment)


async def test_cancelling_kills(environment):
    box = Client().sandbox(environment.sandbox.name)
    await assert_cancelling_kills(box, lambda text: environment.exec(["sh", "-c", text]))


async def test_what_a_model_gets_wrong_does_not_end_the_sample(environment):
    assert "/nowhere" in (await environment.exec(["true"], cwd="/nowhere")).stderr
    assert "NUL" in (await environment.exec(["echo", "\0"])).stderr
    assert (await environment.exec(["sh", "-c", "/etc/passwd"])).returncode == 126
    with pytest.raises(FileNotFoundError, match="Not a directory"):
        await environment.read_file("/etc/passwd/below")
    with override_max_exec_output_size(1024), pytest.raises(OutputLimitExceededError) as raised:
        await environment.exec(["seq", "9999"])
    assert raised.value.truncated_output.startswith("1\n2\n")
    assert raised.value.truncated_output.endswith("9999\n")


async def test_a_config_for_docker_is_refused(tmp_path):
    (recipe := tmp_path / "Dockerfile").write_text("FROM scratch")
    with pytest.raises(ValueError, match="is neither"):
        await registry_find_sandboxenv("sandboxd").task_init("task", str(recipe))


async def test_the_end_of_a_run_deletes_what_its_samples_left(environment):
    kind = type(environment)
    await kind.task_init(PREFIX, BUSYBOX)
    environments = await kind.sample_init(PREFIX, BUSYBOX, {})
    await kind.task_cleanup(PREFIX, BUSYBOX, True)
    with pytest.raises(SandboxUnavailableError):
        await environments["default"].exec(["true"])
    await kind.sample_cleanup(PREFIX, BUSYBOX, environments, True)
    assert (await environment.exec(["true"])).success  # of another run
