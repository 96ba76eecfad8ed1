"""TCP connections into a sandbox: the WebSocket, the client and `sandboxd forward`."""

import asyncio
import hashlib
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import AsyncClient, NotFoundError, SandboxdError
from tests.cli.conftest import cli  # noqa: F401
from tests.support.boxes import end_reasons, fails, wait_until_stopped
from tests.support.browsing import open_socket

SERVERS = {
    "echo": {"command": "exec nc -ll -p 7 -e cat"},
    "digest": {"command": "exec nc -ll -p 8 -e sha256sum"},
    "greeting": {"command": "exec nc -ll -p 9 -e echo hello"},
}


@pytest.fixture
def served(small):
    small.update(services=SERVERS)
    return small


def test_bytes_pass_whole_and_each_side_can_end_first(daemon, served):
    data = os.urandom(20 << 20)
    with served.connect(7) as tunnel, ThreadPoolExecutor() as pool:
        pool.submit(lambda: (tunnel.write(data), tunnel.write_eof()))
        assert b"".join(tunnel) == data
    with served.connect(9) as tunnel:
        assert b"".join(tunnel) == b"hello\n"

    async def digest():
        async with AsyncClient(daemon.url, daemon.token) as client:
            box = await client.sandbox(served.name)
            async with await box.connect(8) as tunnel:
                await tunnel.write(data)
                await tunnel.write_eof()
                return b"".join([part async for part in tunnel])

    assert asyncio.run(digest()).split()[0].decode() == hashlib.sha256(data).hexdigest()


def test_a_connection_wakes_the_sandbox_and_keeps_it_awake(daemon, served):
    served.stop()
    with served.connect(7) as tunnel:
        served.update(idle_timeout=0.1)
        wait_until_stopped(
            daemon.client.sandbox(f"{served.name}-2", image=served.info().image, idle_timeout=1)
        )
        tunnel.write("still here")
        assert tunnel.read() == b"still here"
    wait_until_stopped(served)
    assert end_reasons(served) == ["idle", "stopped"]


def test_failures_name_their_cause(daemon, served):
    with fails(NotFoundError, "sandbox_not_found"):
        daemon.client.sandbox("absent", create=False).connect(7)
    headers = {"authorization": f"Bearer {daemon.token}"}
    with open_socket(
        f"{daemon.url}/v1/sandboxes/{served.name}/ports/7/connect", additional_headers=headers
    ) as raw:
        raw.send("text")
        assert "Send data as binary messages" in next(message for message in raw if message)
    with served.connect(7) as tunnel:
        served.stop()
        with fails(SandboxdError, "connection_reset", "the sandbox was stopped"):
            tunnel.read()


def test_the_command_line(cli, served):  # noqa: F811
    def listen(port):
        process = cli.start("forward", served.name, f"0:{port}")
        return process, ("127.0.0.1", int(re.search(rb":(\d+) leads", process.stdout.readline())[1]))

    _, address = listen(7)
    with socket.create_connection(address) as first, socket.create_connection(address) as second:
        for connection, text in ((second, b"two"), (first, b"one")):
            connection.sendall(text)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == text
    assert b"Cannot listen" in cli("forward", served.name, f"{address[1]}:7", code=1).stderr
    assert b"LOCAL:PORT" in cli("forward", served.name, "7:", code=2).stderr

    served.update(services={})
    process, address = listen(7)
    with socket.create_connection(address) as refused, pytest.raises(ConnectionResetError):
        refused.recv(1)
    assert b"Nothing listens on port 7" in process.stderr.readline()
