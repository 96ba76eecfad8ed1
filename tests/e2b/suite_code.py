"""The `e2b-code-interpreter` package, sync and async, against a real daemon. Run by test_sdks.py."""

import base64

import pytest

from tests.support.flavours import CALLED, Blocking

# isort: split
import e2b
import e2b_code_interpreter as interpreter

from sandboxd import Client

CSV = "\ufeffmonth,sales\r\njan,3\r\nfeb,5\r\n"


@pytest.fixture(scope="module", params=[interpreter.Sandbox, interpreter.AsyncSandbox], ids=["sync", "async"])
def box(request):
    box = Blocking(request.param).create(timeout=3600, allow_internet_access=False)
    yield box
    box.kill()


def test_variables_output_and_errors(box):
    lines, errors = [], []
    assert box.run_code("x = 41").results == []
    done = box.run_code(
        "import sys; print('a\\u2028é'); print('b', file=sys.stderr); x + 1", on_stdout=lines.append
    )
    assert (done.text, done.logs.stdout, done.logs.stderr) == ("42", ["a\u2028é\n"], ["b\n"])
    assert [line.line for line in lines] == done.logs.stdout and done.execution_count == 2
    error = box.run_code("1 / 0", on_error=errors.append).error
    assert (error.name, errors) == ("ZeroDivisionError", [error]) and "1 / 0" in error.traceback
    assert box.run_code("import os; os.environ['A']", envs={"A": "it's"}).text == '"it\'s"'
    assert box.run_code("os.environ.get('A', os.getcwd())", language="python").text == "'/home/user'"
    with pytest.raises(e2b.SandboxException, match="only Python"):
        box.run_code("1", language="r")


def test_a_csv_comes_back_as_a_table_and_a_chart(box):
    box.files.write("sales.csv", CSV)
    code = "import pandas as pd; sales = pd.read_csv('sales.csv'); display(sales); sales.plot.bar(x='month');"
    done = box.run_code(code)
    table, chart = done.results
    assert "<td>feb</td>" in table.html and not table.is_main_result and done.error is None
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")


def test_a_timeout_keeps_the_kernel(box):
    box.run_code("kept = 1")
    with pytest.raises(e2b.TimeoutException):
        box.run_code("import time; time.sleep(1234)", timeout=1)
    assert box.run_code("kept").text == "1"


def test_contexts(box):
    context = box.create_code_context(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp") and context in box.list_code_contexts()
    assert box.run_code("import os; own = 1; os.getcwd()", context=context).text == "'/tmp'"
    assert box.run_code("own").error.name == "NameError"
    box.restart_code_context(context)
    after = box.run_code("own", context=context)
    assert (after.error.name, after.logs.stderr) == ("NameError", [])
    box.remove_code_context(context)
    for call in (
        box.remove_code_context,
        box.restart_code_context,
        lambda gone: box.run_code("1", context=gone),
    ):
        with pytest.raises(e2b.NotFoundException):
            call(context)
    own = {name for name in vars(box.kind) if name[0] != "_" and callable(getattr(box.kind, name))}
    assert own <= {name for kind, name in CALLED if kind is box.kind}


def test_a_pause_keeps_variables_and_a_stop_is_told(box):
    box.run_code("kept = 2")
    box.pause()
    assert box.connect().run_code("kept").text == "2"
    Client().sandbox(box.sandbox_id, create=False).stop()
    after = box.run_code("kept")
    assert after.error.name == "NameError" and "kernel was lost" in after.logs.stderr[0]
