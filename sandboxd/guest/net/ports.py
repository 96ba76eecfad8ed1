"""Incoming connections: tunnels from the daemon to a port inside the sandbox, for previews."""

import asyncio
import socket
from contextlib import suppress

from ..protocol.tunnel import splice
from ..protocol.wire import Channel, Json, Refusal


async def connect(channel: Channel, request: Json) -> Json:
    """Tunnel to a port, retrying for `wait` seconds. An empty first message says that it connected."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + request["wait"]
    while True:
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with suppress(OSError), socket.socket(family) as connection:
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.sock_connect(connection, (address, request["port"]))
                await channel.send(b"")
                await splice(channel, connection)
                return {}
        if loop.time() > deadline:
            raise Refusal("port_closed", f"Nothing listens on port {request['port']} in the sandbox.")
        await asyncio.sleep(0.02)
