"""Running code in a real IPython kernel."""

import base64
import json
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from sandboxd import CodeEnd, CodeOutput, CommandInterruptedError, InvalidRequestError, NotFoundError
from tests.cli.conftest import cli  # noqa: F401
from tests.support import images, launcher, packages
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for


@pytest.fixture(scope="module")
def lab(daemon):
    images.built_in("python")
    box = daemon.client.sandbox(
        f"lab-{uuid.uuid4().hex[:8]}", template="python", network={"mode": "none"}, memory_mb=512
    )
    yield box
    box.delete()


def value(box, code, **options):
    result = box.run_code(code, **options)
    assert result.error is None, result
    return result.results[-1]["text/plain"]


def test_output_values_and_errors(lab):
    run(lab, "echo 'raise SystemExit(9)' | tee json.py ipykernel_launcher.py ipykernel.py")
    lab.restart_context(lab.open_context("default").id)
    run(lab, "rm *.py")
    result = lab.run_code(
        "import os, sys\nx = 6\nprint('é\\0')\nprint('b', file=sys.stderr)\n!echo shell\nx * 7"
    )
    assert (result.stdout.split(), result.stderr, result.results) == (
        ["é\0", "shell"],
        "b\n",
        [{"text/plain": "42"}],
    )
    assert (result.execution_count, result.kernel_lost, result.notices) == (1, False, [])
    error = lab.run_code("def f():\n    return x / 0\nf()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "return x / 0" in error.traceback and "\x1b" not in error.traceback
    assert lab.run_code("x +").error.name == "SyntaxError"
    assert lab.run_code("input()").error.name == "StdinNotImplementedError"
    assert value(lab, "os.environ['HOME']", env={"HOME": "'\"\\"}) == repr("'\"\\")
    assert value(lab, "os.environ['HOME'], x") == "('/home/user', 6)"


def test_a_csv_becomes_a_table_and_a_chart(lab):
    lab.write_file("sales.csv", "month,sales\njan,3\nfeb,5\n")
    table, chart = lab.run_code("import pandas; d = pandas.read_csv('sales.csv'); d.plot(); d").results
    assert "<td>feb</td>" in table["text/html"] and base64.b64decode(chart["image/png"])[:4] == b"\x89PNG"
    [data] = lab.run_code("from IPython.display import JSON; JSON({'a': [1]})").results
    assert data["application/json"] == {"a": [1]}


def test_a_package_can_be_imported_as_soon_as_it_is_installed(lab):
    lab.write_file("/tmp/greeting-1-py3-none-any.whl", packages.wheel())
    lab.run_code("%pip install --no-index /tmp/greeting-1-py3-none-any.whl")
    assert value(lab, "import greeting; greeting.TEXT") == "'hello from pip'"


def test_a_restart_ends_the_cell_and_those_that_wait(lab):
    with closing(lab.stream_code("import time; time.sleep(1234)")) as running, ThreadPoolExecutor() as pool:
        next(running)
        waiting = pool.submit(lab.run_code, "1")
        lab.restart_context()
        assert list(running)[-1].error.name == "KernelDied"
        with suppress(CommandInterruptedError):  # unless it arrived after the restart
            assert waiting.result().execution_count == 1
    assert not lab.run_code("1").kernel_lost


def test_output_streams_and_leaving_interrupts_the_cell(lab):
    code = "import time; step = 1; print('begun', flush=True); time.sleep(1234); step = 2"
    with closing(lab.stream_code(code)) as events:
        assert next(event for event in events if isinstance(event, CodeOutput)).data == "begun\n"
        assert {context.id: context.state for context in lab.contexts()}["default"] == "busy"
    assert value(lab, "step") == "1"


def test_a_timeout_interrupts_the_cell_and_keeps_the_kernel(lab):
    lab.run_code("kept = 1")
    result = lab.run_code("while True: pass", timeout=1)
    assert (result.timed_out, result.kernel_lost, result.error.name) == (True, False, "KeyboardInterrupt")
    assert value(lab, "kept") == "1"


@pytest.mark.slow
def test_a_cell_that_ignores_interrupts_loses_its_kernel(lab):
    result = lab.run_code(
        "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(1234)", timeout=1
    )
    assert (result.timed_out, result.kernel_lost) == (
        True,
        True,
    ) and "ignored interrupts" in result.error.value


def test_large_output_is_bounded(lab):
    result = lab.run_code(
        "print('a' * 3_000_000); display({'text/plain': 'b' * 17_000_000}, raw=True); 'end'"
    )
    assert result.truncated and "bytes omitted" in result.stdout and len(result.stdout) < 1_100_000
    assert result.results == [{"text/plain": "'end'"}] and "left out" in result.notices[0]
    events = list(lab.stream_code("for n in range(1500): print(n, flush=True)"))
    assert "".join(event.data for event in events if isinstance(event, CodeOutput)).split()[-2:] == [
        "1498",
        "1499",
    ]
    assert isinstance(events[-1], CodeEnd) and not events[-1].truncated


def test_contexts_are_separate(lab):
    lab.run_code("where = 'default'")
    assert lab.open_context("admin", cwd="/etc", user="root").cwd == "/etc"
    assert (
        value(lab, "import os; os.getuid(), os.getcwd(), 'where' in dir()", context="admin")
        == "(0, '/etc', False)"
    )
    with closing(lab.stream_code("!sleep 1234", context="admin")) as events:
        wait_for(lambda: next(events) and run(lab, "until pgrep -x sleep; do :; done"))
        assert value(lab, "where") == "'default'"
        lab.delete_context("admin")
        assert list(events)[-1].error.name == "KernelDied"
    assert [context.id for context in lab.contexts()] == ["default"] and lab.exec(
        "pgrep -x sleep"
    ).exit_code == 1
    with fails(NotFoundError, "context_not_found", "admin"):
        lab.restart_context("admin")
    with fails(InvalidRequestError, "invalid_path", "/nowhere"):
        lab.open_context("lost", cwd="/nowhere")


def test_the_caller_is_told_once_of_a_lost_kernel(lab):
    def told():
        result = lab.run_code("1")
        assert result.kernel_lost == bool(result.notices) and result.error is None
        return "".join(result.notices)

    died = lab.run_code("hog = b'x' * (900 << 20)")
    assert died.kernel_lost and died.error.name == "KernelDied" and "out of memory" in died.error.value
    assert not told()
    lab.run_code("kept = 3")
    lab.pause()
    assert value(lab, "kept") == "3"
    run(lab, "pkill -9 -f 'kernelapp.[l]aunch'")
    wait_for(lambda: lab.contexts()[0].state == "stopped")
    assert "signal 9" in told() and not told()
    cycle(lab)
    assert "stopped" in told() and not told()


def test_a_sandbox_without_ipykernel_is_told_what_to_do(box, small):
    for each in (box, small):
        with fails(InvalidRequestError, "no_kernel", "pip install ipykernel"):
            each.run_code("1")
        assert each.contexts() == []


def test_the_mcp_tool_gives_text_and_charts(daemon, lab):
    program = f"""
import asyncio, json, mcp, os, sys
async def main():
    server = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "sandboxd", "mcp", {lab.name!r}], env=dict(os.environ)
    )
    async with mcp.Client(server) as client:
        for code in ("import matplotlib.pyplot as plt; n = 6; plt.plot([n]); print('drawn')", "n / 0"):
            result = await client.call_tool("run_code", {{"code": code}})
            kinds = [part.type for part in result.content]
            print(json.dumps([result.is_error, kinds, result.content[0].text]))
asyncio.run(main())
"""
    done = launcher.run([sys.executable, "-c", program], env=daemon.env)
    drawn, failed = map(json.loads, done.stdout.splitlines())
    assert drawn[:2] == [False, ["text", "image"]] and drawn[2].startswith("drawn\n")
    assert failed[0] and "ZeroDivisionError" in failed[2]
    lab.delete_context("mcp")


def test_the_command_line(cli, lab, tmp_path):  # noqa: F811
    assert (
        cli.text("code", lab.name, "-", "--context", "cli", input="\ufeffn = 6\r\nn * 7\r\n".encode())
        == "42\n"
    )
    failing = cli.start("code", lab.name, "n / 0", "--context", "cli")
    assert b"ZeroDivisionError" in failing.communicate()[1] and failing.returncode == 1
    cli("code", lab.name, "import matplotlib.pyplot as plt; plt.plot([1]);", "--images", "charts")
    assert (tmp_path / "charts/1.png").read_bytes()[:4] == b"\x89PNG"
    assert "cli" in cli.text("context", "list", lab.name)
    cli("context", "rm", lab.name, "cli")
