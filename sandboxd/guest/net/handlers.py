"""The handlers for outgoing connections (`Egress`), and for incoming ones (`Ingress`)."""

import asyncio
import itertools
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..protocol.layout import PROXY
from ..protocol.tunnel import splice
from ..protocol.wire import Channel, Json, Refusal, encode
from ..system.sockets import dial_loopback
from .dns import Resolver

MAX_WAITING = 1024
WAIT_SECONDS = 60  # long enough for the daemon to restart


class Egress:
    """Passes outgoing connections unread to the daemon, which applies the policy and dials.

    Only the daemon opens channels. So it keeps an `announce` channel open to hear of each new connection, and
    then opens a `carry` channel for that connection.
    """

    def __init__(self, on_notice: Callable[[str], None]) -> None:
        self._on_notice = on_notice
        self._numbers = itertools.count()
        self._waiting: dict[int, tuple[socket.socket, asyncio.TimerHandle]] = {}
        self._unannounced: deque[Json] = deque(maxlen=MAX_WAITING)
        self._arrived = asyncio.Event()
        self._resolver: Resolver | None = None
        self._announcer: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Start the proxy's listener and the DNS server, unless they are running."""
        if not self._resolver:
            self._listen(PROXY, None)
            self._resolver = Resolver(self._listen)

    async def announce(self, channel: Channel, request: Json) -> Json:
        """Report each new connection.

        The daemon's messages are notices about connections that it did not make.
        """

        async def send_announcements() -> None:
            while True:
                while self._unannounced:
                    await channel.send(encode(self._unannounced.popleft()))
                self._arrived.clear()
                await self._arrived.wait()

        if self._announcer:  # it serves a daemon that has stalled and been replaced
            self._announcer.cancel()
        announcer = self._announcer = asyncio.create_task(send_announcements())
        try:
            while (notice := await channel.receive()) is not None:
                self._on_notice(notice.decode())
        finally:
            announcer.cancel()
        return {}

    async def carry(self, channel: Channel, request: Json) -> Json:
        """Tunnel an announced connection over this channel, unless the connection has expired."""
        if waiting := self._waiting.pop(request["number"], None):
            connection, timer = waiting
            timer.cancel()
            with connection:
                await splice(channel, connection)
        return {}

    def _listen(self, address: tuple[str, int], host: str | None) -> socket.socket:
        """Listen on `address`.

        `host` is the destination of its connections, or None for the proxy's port, where clients name their
        own.
        """
        listener = socket.create_server(address, backlog=MAX_WAITING)
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, self._accept, listener, host)
        return listener

    def _accept(self, listener: socket.socket, host: str | None) -> None:
        with suppress(OSError):
            connection, _ = listener.accept()
            if len(self._waiting) >= MAX_WAITING:
                connection.close()
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            number = next(self._numbers)
            timer = asyncio.get_running_loop().call_later(WAIT_SECONDS, self._expire, number)
            self._waiting[number] = connection, timer
            self._unannounced.append({"number": number, "host": host})
            self._arrived.set()

    def _expire(self, number: int) -> None:
        connection, _ = self._waiting.pop(number)
        connection.close()


class Ingress:
    """Connects the daemon to ports inside the sandbox, for previews and forwarded ports."""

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
