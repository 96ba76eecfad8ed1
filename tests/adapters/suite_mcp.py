"""`sandboxd mcp`, through the SDK's client. Run by test_suites.py."""

import base64
import os
import signal
import sys
from contextlib import suppress

import anyio
import mcp
import psutil
import pytest

from sandboxd import Client
from sandboxd.adapters.mcp import files
from sandboxd.adapters.mcp.server import build
from sandboxd.adapters.mcp.tools import MAX_OUTPUT, Tools
from tests.adapters.support import BUSYBOX, PREFIX, assert_cancelling_kills, endless, find, until

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


def connect(name, *words, **options):
    args = ["-m", "sandboxd", "mcp", name, *words]
    server = mcp.StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ))
    return mcp.Client(server, **options)


@pytest.fixture(scope="module")
def box():
    return Client().sandbox(PREFIX, image=BUSYBOX)


@pytest.fixture(scope="module")
async def client(box):
    async with connect(box.name) as client:
        yield client


async def call(client, tool, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert result.is_error == fails, content
    return content.text if content.type == "text" else content


async def test_tools_are_described(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert {name: list(tool.input_schema["properties"]) for name, tool in tools.items()} == {
        "bash": ["command", "timeout"],
        "run_code": ["code", "timeout"],
        "read_file": ["path", "start_line", "max_lines"],
        "write_file": ["path", "content"],
        "edit_file": ["path", "old_text", "new_text", "replace_all"],
        "snapshot": ["label"],
        "list_snapshots": [],
        "rollback": ["snapshot"],
        "expose": ["port"],
    }
    assert all(tool.description for tool in tools.values())
    reads = [name for name, tool in tools.items() if tool.annotations.read_only_hint]
    assert reads == ["read_file", "list_snapshots"] and PREFIX in client.instructions


async def test_the_shell_lasts_across_a_stop(client, box):
    assert await call(client, "bash", command="cd /tmp; export A=é") == "[Exit code 0.]"
    box.stop()
    output = await call(client, "bash", command="echo $PWD $A; echo no >&2; exit 3", fails=True)
    assert output == "/tmp é\n[stderr]\nno\n[Exit code 3.]"


async def test_output_and_time_are_bounded(client):
    output = await call(client, "bash", command="seq 200000")
    assert len(output) < MAX_OUTPUT + 100 and "bytes omitted" in output
    assert output.startswith("1\n2\n") and output.endswith("200000\n[Exit code 0.]")
    assert "timed out" in await call(client, "bash", command="sleep 99", timeout=0.1, fails=True)


async def test_cancelling_kills(client, box):
    await assert_cancelling_kills(box, lambda text: call(client, "bash", command=text))


async def test_a_long_command_reports_progress(client, box):
    async def release(*progress):
        box.write_file("/tmp/released", "")

    waiting = {"command": "until [ -e /tmp/released ]; do sleep 0.1; done", "timeout": 90}
    assert not (await client.call_tool("bash", waiting, progress_callback=release)).is_error


@pytest.mark.parametrize("text", ['{"a": 1}', "null", "é\r\n$(id) 'x'\n\n", "no end"])
async def test_text_stays_text(client, box, text):
    await call(client, "write_file", path="/tmp/new/text", content=text)
    assert box.read_file("/tmp/new/text") == text.encode()
    assert await call(client, "read_file", path="/tmp/new/text") == text


async def test_a_file_is_read_in_pages(client, box):
    box.exec("seq 300000 > /tmp/lines").check()
    page = await call(client, "read_file", path="/tmp/lines", start_line=250000, max_lines=2)
    assert page == "250000\n250001\n[The file goes on at start_line=250002.]"
    assert await call(client, "read_file", path="/tmp/lines", start_line=300000, max_lines=1) == "300000\n"
    page = await call(client, "read_file", path="/tmp/lines", max_lines=10**30)
    *lines, note = page.splitlines()
    assert len(page) < files.MAX_PAGE + 100 and lines == [str(n + 1) for n in range(len(lines))]
    assert note == f"[The file goes on at start_line={len(lines) + 1}.]"
    assert "ends before" in await call(client, "read_file", path="/tmp/lines", start_line=300001, fails=True)

    box.write_file("/tmp/wide", "€" * files.MAX_PAGE + "\nnext")
    line, note = (await call(client, "read_file", path="/tmp/wide")).splitlines()
    assert set(line) == {"€"} and "cut" in note
    assert await call(client, "read_file", path="/tmp/wide", start_line=2) == "next"


async def test_files_that_are_not_text(client, box):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(100)
    for name, data in {"picture": picture, "huge": picture + bytes(files.MAX_IMAGE), "empty": b""}.items():
        box.write_file(f"/tmp/{name}", data)
    shown = await call(client, "read_file", path="/tmp/picture")
    assert (shown.mime_type, base64.b64decode(shown.data)) == ("image/png", picture)
    assert "3 MiB" in await call(client, "read_file", path="/tmp/huge", fails=True)
    assert "empty" in await call(client, "read_file", path="/tmp/empty")
    assert "neither text" in await call(client, "read_file", path="/bin/busybox", fails=True)


async def test_edits_change_nothing_else(client, box):
    box.write_file("/tmp/edited", b"a b c x x \xff\r\n", mode=0o750)

    async def edit(old, new, **more):
        return await call(client, "edit_file", path="/tmp/edited", old_text=old, new_text=new, **more)

    assert "not in the file" in await edit("z", "y", fails=True)
    assert "2 times" in await edit("x", "y", fails=True)
    await edit("x", "y", replace_all=True)
    async with anyio.create_task_group() as tasks:
        for letter in "abc":
            tasks.start_soon(edit, letter, letter.upper())
    assert box.read_file("/tmp/edited") == b"A B C y y \xff\r\n" and box.stat("/tmp/edited").mode == "0750"


async def test_a_rollback_can_be_undone(client, box):
    box.write_file("/tmp/state", "old")
    taken = (await call(client, "snapshot", label="before")).rstrip(".").split()[-1]
    box.write_file("/tmp/state", "new")
    [line] = [line for line in (await call(client, "list_snapshots")).splitlines() if taken in line]
    assert line.endswith("'before'")
    replaced = (await call(client, "rollback", snapshot=taken)).rstrip(".").split()[-1]
    assert box.read_file("/tmp/state") == b"old"
    await call(client, "rollback", snapshot=replaced)
    assert box.read_file("/tmp/state") == b"new"
    Client().snapshot(taken).update(label=None)


async def test_a_link_is_private_unless_it_was_public(client, box):
    link = await call(client, "expose", port=3000)
    assert [(preview.link, preview.public) for preview in box.ports()] == [(link, False)]
    public = box.expose(3000, public=True)
    assert await call(client, "expose", port=3000) == public.link and box.ports()[0].public


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("read_file", {"path": "/missing"}, "/missing as root: No such file"),
        ("write_file", {"path": "/tmp", "content": ""}, "it is a directory"),
        ("bash", {"command": "echo \0"}, "NUL"),
        ("bash", {"command": "true", "timeout": -1}, "timeout"),
        ("bash", {"command": "true", "cwd": "/"}, "Unknown argument 'cwd': bash takes command, timeout."),
        ("rollback", {"snapshot": "unheard-of"}, "unheard-of"),
    ],
)
async def test_errors_name_their_cause(client, tool, arguments, cause):
    assert cause in await call(client, tool, **arguments, fails=True)


async def test_the_first_call_that_reaches_the_daemon_creates(monkeypatch, tmp_path):
    name = f"{PREFIX}-new"
    async with mcp.Client(build(tools := Tools(name, "mcp"))) as client:
        with monkeypatch.context() as patch:
            patch.setenv("SANDBOXD_DATA_DIR", str(tmp_path))
            assert "sandboxd serve" in await call(client, "bash", command="true", fails=True)
        assert not list(Client().sandboxes(prefix=name))
        await call(client, "write_file", path="note", content="hi")
        Client().sandbox(name, create=False).delete()
        assert "has been deleted" in await call(client, "bash", command="ls", fails=True)
        assert await call(client, "bash", command="ls") == "[Exit code 0.]"
    await tools.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, None], ids=["signal", "end of input"])
async def test_a_server_that_ends_kills_its_commands(box, number):
    """With the older handshake, and a shell of its own."""
    text, others = endless(), psutil.Process().children()

    async def run():
        with suppress(mcp.MCPError):
            await client.call_tool("bash", {"command": text})

    async with (
        anyio.create_task_group() as tasks,
        connect(box.name, "--shell", "own", mode="legacy") as client,
    ):
        await call(client, "bash", command="export OWN=1")
        tasks.start_soon(run)
        command = await until(lambda: find(box, text))
        if number:
            [server] = set(psutil.Process().children()) - set(others)
            server.send_signal(number)
            await until(lambda: not server.is_running())
    assert box.wait(command.id, timeout=90).exit_code == 137
    assert box.exec("echo $OWN", shell="own").stdout == "1\n"
