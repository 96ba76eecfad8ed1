"""Carries connections into the sandbox."""

import asyncio
from collections.abc import Callable

from ..protocol.tunnel import splice
from ..protocol.wire import Channel, Json, Refusal
from ..system.sockets import dial_loopback


class Ingress:
    """Connects the daemon to ports inside the sandbox, for previews, forwarded ports and peers."""

    def __init__(self, holds_back: Callable[[int], bool], why_closed: Callable[[int], str | None]) -> None:
        self._holds_back, self._why_closed = holds_back, why_closed

    async def connect(self, channel: Channel, request: Json) -> Json:
        """Tunnel to a port once it is open and its service is ready, waiting up to `wait` seconds.

        An empty first message says that the connection was made.
        """
        loop, port = asyncio.get_running_loop(), request["port"]
        deadline = loop.time() + request["wait"]
        while True:
            is_late = loop.time() > deadline
            if is_late or not self._holds_back(port):
                if connection := await dial_loopback(port):
                    with connection:
                        await channel.send(b"")
                        await splice(channel, connection)
                    return {}
                if (cause := self._why_closed(port)) or is_late:
                    detail = f"Nothing listens on port {port} in the sandbox."
                    raise Refusal("port_closed", f"{detail} {cause}" if cause else detail)
            await asyncio.sleep(0.02)
