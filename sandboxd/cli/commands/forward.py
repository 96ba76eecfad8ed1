"""`forward`: makes a port in a sandbox reachable at a port of this machine."""

import asyncio
import re
import socket
import struct
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from ...client import AsyncClient, AsyncSandbox, AsyncTunnel
from ...errors import ConflictError, SandboxdError
from ..options import Name
from ..output.stdio import print_line, print_message

BLOCK = 256 << 10
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def forward(
    name: Name,
    ports: Annotated[
        str,
        typer.Argument(
            metavar="[LOCAL:]PORT",
            help="A port in the sandbox. LOCAL is by default the same; 0 picks a free one.",
        ),
    ],
) -> None:
    """Forward a port on 127.0.0.1 to a port in the sandbox, until interrupted."""
    local, remote = _parse_ports(ports)
    try:
        listener = socket.create_server(("127.0.0.1", local))
    except OSError as error:
        detail = f"Cannot listen on 127.0.0.1:{local}: {error.strerror}. Choose another, as in 0:{remote}."
        raise ConflictError("cannot_listen", detail) from error
    asyncio.run(_serve(listener, name, remote))


def _parse_ports(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text.strip()):
        local, remote = int(match[1] or match[2]), int(match[2])
        if local < 65536 and 0 < remote < 65536:
            return local, remote
    raise typer.BadParameter(f"{text!r} is not PORT or LOCAL:PORT, such as 5432 or 15432:5432.")


async def _serve(listener: socket.socket, name: str, port: int) -> None:
    async with AsyncClient() as client:
        box = await client.sandbox(name, create=False)
        await box.info()  # fail now if there is no such sandbox
        server = await asyncio.start_server(partial(_carry, box, port), sock=listener)
        print_line(f"127.0.0.1:{listener.getsockname()[1]} leads to port {port} of {name}.")
        await server.serve_forever()


async def _carry(
    box: AsyncSandbox, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Carry one connection. A failure resets it, so that the local program cannot take it for a clean end."""

    async def send(tunnel: AsyncTunnel) -> None:
        with suppress(SandboxdError):  # `receive` reports it, after the data that came before
            while data := await reader.read(BLOCK):
                await tunnel.write(data)
            await tunnel.write_eof()

    async def receive(tunnel: AsyncTunnel) -> None:
        async for data in tunnel:
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    try:
        async with await box.connect(port) as tunnel, asyncio.TaskGroup() as directions:
            directions.create_task(send(tunnel))
            directions.create_task(receive(tunnel))
    except* SandboxdError as failures:
        print_message(str(failures.exceptions[0]))
        with suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    except* (OSError, asyncio.CancelledError):
        pass  # the local program has gone, or we are exiting, which Python 3.11 would report as a failure
    finally:
        writer.close()
