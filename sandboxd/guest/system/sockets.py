"""Connecting to a port of the sandbox itself."""

import asyncio
import socket
from contextlib import ExitStack, suppress


async def dial_loopback(port: int) -> socket.socket | None:
    """Connect to a port on 127.0.0.1 or else on ::1. Returns None if neither accepts."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with suppress(OSError), ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(family))
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().sock_connect(connection, (address, port))
            on_failure.pop_all()
            return connection
    return None
