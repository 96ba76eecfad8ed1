"""A TCP connection carried by a channel.

An empty message says that its sender will write no more. The daemon ends the channel when it is done with
the connection; an error, or a channel closed early, stands for a reset.
"""

import asyncio
import socket
import struct
from contextlib import suppress

from .wire import Channel, LinkLost, Refusal

TUNNEL_WINDOW = 512 << 10  # small, since a sandbox may have hundreds
TUNNEL_BLOCK = 128 << 10


async def splice(channel: Channel, connection: socket.socket) -> None:
    """Copy data in both directions between a channel and a socket, until the channel ends."""
    loop = asyncio.get_running_loop()
    connection.setblocking(False)

    async def read() -> None:
        with suppress(LinkLost, Refusal):
            try:
                while data := await loop.sock_recv(connection, TUNNEL_BLOCK):
                    await channel.send(data)
                await channel.send(b"")
            except OSError as error:
                channel.refuse(Refusal("connection_reset", str(error.strerror)))
                channel.close()

    reading = asyncio.create_task(read())
    try:
        while (data := await channel.receive()) is not None:
            if data:
                await loop.sock_sendall(connection, data)
            else:
                connection.shutdown(socket.SHUT_WR)
    except OSError as error:
        await reading  # the socket's peer may have replied before it stopped reading
        raise Refusal("connection_reset", str(error.strerror)) from error
    except BaseException:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise
    finally:
        reading.cancel()
        await asyncio.wait([reading])
