import asyncio
import io
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from sandboxd import (
    AsyncClient,
    Client,
    ConnectionFailedError,
    InvalidRequestError,
    NotFoundError,
    UnauthorizedError,
    calling_as,
)
from tests.support import images
from tests.support.boxes import fails, run
from tests.support.daemon import free_port
from tests.support.proxy import Proxy


def test_the_async_client(daemon, name):
    async def main():
        async with AsyncClient(daemon.url, daemon.token) as client:
            box = await client.sandbox(name, image=images.busybox())
            await box.write_file("f", io.BytesIO(b"hi"))
            await box.stop(evict=True)
            results = await asyncio.gather(*(box.exec(f"cat f; echo {n}") for n in range(3)))
            assert [result.stdout for result in results] == ["hi0\n", "hi1\n", "hi2\n"]
            assert [event.type async for event in box.stream("cat f")] == ["start", "stdout", "exit"]
            assert [part async for part in box.stream_file("f")] == [b"hi"]
            assert [info.name async for info in client.sandboxes(prefix=name)] == [name]
            with fails(NotFoundError, "file_not_found"):
                await box.read_file("absent")

    asyncio.run(main())


@pytest.mark.slow
def test_lists_go_through_every_page(daemon, name):
    for n in range(105):
        daemon.client.sandbox(f"{name}-{n}", wake=False)
    assert [info.name for info in daemon.client.sandboxes(prefix=name)] == [
        f"{name}-{n}" for n in range(104, -1, -1)
    ]


# The client talks to the first with the standard library, and to any other spelling or host with httpx.
BOTH_LIBRARIES = pytest.mark.parametrize("host", ["127.0.0.1", "LOCALHOST"])


@BOTH_LIBRARIES
def test_only_what_is_safe_is_sent_again(daemon, small, host):
    proxy = Proxy(socket.AF_INET, ("127.0.0.1", daemon.settings["port"]))
    box = Client(f"http://{host}:{proxy.port}", daemon.token).sandbox(small.name)
    seen = []

    def cut_first(data):
        seen.extend(word for word in (b"/exec", b"/signal") if word in data)
        return len(seen) == 1

    proxy.inspect = cut_first
    assert run(box, "echo x >> runs; cat runs", id="c") == "x\n" and seen == [b"/exec"] * 2
    seen.clear()
    with pytest.raises(ConnectionFailedError):
        box.signal("c")
    assert seen == [b"/signal"]
    proxy.down()


@BOTH_LIBRARIES
def test_uploads_and_downloads_that_end_early(daemon, small, host):
    def unreadable():
        yield b"begun"
        raise BrokenPipeError("the caller's own error")

    with Client(daemon.url.replace("127.0.0.1", host), daemon.token) as client:
        box = client.sandbox(small.name)
        assert box.write_file("/é &?", [b"a", b"", bytes(5 << 20)]).size == (5 << 20) + 1
        with closing(box.stream_file("/é &?")) as parts:
            assert next(parts)[:1] == b"a"
        with pytest.raises(BrokenPipeError, match="own error"):
            box.write_file("/other", unreadable())
        with fails(InvalidRequestError, "not_a_file"):
            box.write_file("/tmp", [bytes(1 << 20)] * 30)
        assert run(box, "echo well") == "well\n"
    with pytest.raises(RuntimeError):
        box.info()


def test_mistakes_are_explained(daemon, monkeypatch, tmp_path):
    with fails(ConnectionFailedError, "connection_failed", "sandboxd serve"):
        Client(f"http://127.0.0.1:{free_port()}", "t", retries=0).sandbox("a")
    with fails(InvalidRequestError, "invalid_url", "'127.0.0.1'"):
        Client("127.0.0.1", "t").sandbox("a")
    with fails(UnauthorizedError, "unauthorized"):
        Client(daemon.url, "wrong").sandbox("a")
    with fails(InvalidRequestError, "invalid_name"):
        daemon.client.sandbox("../a")
    with fails(InvalidRequestError, "invalid_request", "`memory` is not a field"):
        daemon.client.sandbox("a", memory=1)
    monkeypatch.delenv("SANDBOXD_TOKEN", raising=False)
    monkeypatch.setenv("SANDBOXD_DATA_DIR", str(tmp_path))
    with fails(UnauthorizedError, "no_token", str(tmp_path)):
        Client(daemon.url)


def test_importing_it_loads_nothing_of_the_daemon():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, sandboxd; print(*sys.modules)"], text=True
    )
    assert not {"fastapi", "docker", "sqlalchemy", "boto3", "sandboxd.guest"} & set(loaded.split())


def test_the_command_line_runs_a_command_without_the_slow_imports(daemon, small):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "sandboxd",
        "exec",
        "--shell",
        "s",
        small.name,
        "ls",
        "-d",
    ]
    done = subprocess.run(command, env=daemon.env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert done.stdout == ".\n" and "typer" in loaded
    assert not {"pydantic", "httpx2", "asyncio", "rich"} & loaded


def test_its_types_tell_blocking_from_awaited(tmp_path):
    (tmp_path / "use.py").write_text("""
from sandboxd import AsyncSandbox, Sandbox
async def use(box: Sandbox, other: AsyncSandbox) -> None:
    text: str = box.exec("x", timeout=1).stdout + (await other.exec("x")).stdout
    async for event in other.stream("x"): ...
    other.exec("x").stdout
    box.exec("x", timeout="soon")
""")
    command = [sys.executable, "-m", "mypy", "--strict", str(tmp_path / "use.py")]
    output = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2]).stdout
    assert [line.split(":")[1] for line in output.splitlines() if ": error:" in line] == ["6", "7"], output


def test_a_caller_can_tell_whether_it_had_the_sandbox_to_itself(small):
    def mark():
        return (info := small.info()).caller, info.caller_since

    with calling_as("me"):
        session = small.exec("true").session
        mine = mark()
        small.stop()
        small.write_file("/tmp/a", "a")
        assert small.exec("true").session == small.info().session.id != session
    small.read_file("/tmp/a")
    assert mark() == mine and mine[0] == "me"
    for use in (lambda: small.exec("true"), lambda: small.delete_file("/tmp/a")):
        use()
        assert small.info().caller is None
        with calling_as("me"):
            small.exec("true")
        assert mark()[0] == "me" and mark()[1] > mine[1]
        mine = mark()
