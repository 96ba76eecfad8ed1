"""TCP connections into a sandbox: the WebSocket, the client and `sandboxd forward`."""

import asyncio
import hashlib
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvicorn

from sandboxd import AsyncClient, NotFoundError, SandboxdError
from sandboxd.api.tunnel import TunnelAwareWebSocket
from sandboxd.guest.protocol.layout import command_line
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
    data = os.urandom(50 << 20)  # more than all the buffers on the way hold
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


def test_data_that_is_written_after_the_programs_eof_arrives_before_close_returns(small):
    program = """
import socket
connection, _ = socket.create_server(("127.0.0.1", 7)).accept()
connection.shutdown(socket.SHUT_WR)
print(len(connection.makefile("rb").read()))
"""
    command = small.spawn([*command_line("")[:-1], program])
    with small.connect(7) as tunnel:
        assert tunnel.read() == b""
        tunnel.write(bytes(10 << 20))
        tunnel.write_eof()
    assert small.wait(command.id).stdout == f"{10 << 20}\n"


@pytest.mark.parametrize(("path", "survives"), [("connect", True), ("attach", False)])
def test_only_a_tunnel_outlives_unanswered_pings(path, survives):
    ping, close = 0x89, 0x88
    handshake = (
        f"GET /{path} HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
    )

    async def app(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        await receive()

    async def first_frames():
        pings = {"ws_ping_interval": 0.02, "ws_ping_timeout": 0.02}
        server = uvicorn.Server(
            uvicorn.Config(app, ws=TunnelAwareWebSocket, lifespan="off", log_config=None, **pings)
        )
        listener = socket.create_server(("127.0.0.1", 0))
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(handshake.encode())
        await reader.readuntil(b"\r\n\r\n")
        kinds = []
        while len(kinds) < 5 and close not in kinds:
            kind, length = await reader.readexactly(2)
            await reader.readexactly(length)
            kinds.append(kind)
        writer.close()
        server.should_exit = True
        await serving
        return kinds

    assert asyncio.run(first_frames()) == ([ping] * 5 if survives else [ping, close])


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


def test_ctrl_c_with_an_open_connection_ends_the_command_quietly(cli, served):  # noqa: F811
    process = cli.start("forward", served.name, "0:7")
    port = int(re.search(rb":(\d+) leads", process.stdout.readline())[1])
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"x")
        assert connection.recv(1) == b"x"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == b"" and process.returncode == 130
