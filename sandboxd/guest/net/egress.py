"""Carries connections out of the sandbox."""

import asyncio
import itertools
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress

from ..protocol.layout import PROXY, REDIRECTED_TCP
from ..protocol.tunnel import splice
from ..protocol.wire import Channel, Json, encode
from ..system import redirect
from ..system.concurrency import Workers
from . import helper
from .addresses import FakeAddresses, LoopbackAddresses
from .dns import DnsServer

Destination = tuple[str | None, int]

MAX_WAITING = 1024
FIRST_BYTES = 4096  # enough for a request's head or a TLS hello
WAIT_SECONDS = 60  # long enough for the daemon to restart
NOT_REDIRECTED = (
    "Without the proxy in `https_proxy`, {name} can be reached only on these ports: {ports}. "
    "This engine does not redirect connections, and `sandboxd doctor` says why."
)


class Egress:
    """Passes outgoing connections unread to the daemon, which applies the policy and dials.

    Only the daemon opens channels. So it keeps an `announce` channel open to hear of each new connection, and
    then opens a `carry` channel for that connection.
    """

    def __init__(
        self, workers: Workers, on_notice: Callable[[str], None], on_lookup: Callable[[], None]
    ) -> None:
        self.lookups: Json = {"allowed": [["*", None]]}
        """The daemon's `LookupRules`. They only refuse early: the daemon still checks each connection."""
        self._workers, self._on_notice, self._on_lookup = workers, on_notice, on_lookup
        self._numbers = itertools.count()
        self._waiting: dict[int, tuple[socket.socket, asyncio.TimerHandle]] = {}
        self._unannounced: deque[Json] = deque(maxlen=MAX_WAITING)
        self._arrived = asyncio.Event()
        self._announcer: asyncio.Task[None] | None = None
        self._dns: DnsServer | None = None
        self._is_redirected = False
        self._fake_addresses = FakeAddresses()
        self._loopback_addresses = LoopbackAddresses(
            lambda address, name: self._listen(address, lambda _: (name, address[1]))
        )

    def start(self) -> None:
        """Start the listeners and the DNS server, unless they are running."""
        self._is_redirected = redirect.is_in_force()
        if not self._dns:
            self._listen(PROXY, lambda _: (None, 0))
            self._listen(REDIRECTED_TCP, self._original_destination)
            self._dns = DnsServer(self._allows, self._address_of)

    async def redirect(self, channel: Channel, request: Json) -> Json:
        return {"outcome": await self._workers.run(helper.ask_for_rules, request["wait"])}

    async def announce(self, channel: Channel, request: Json) -> Json:
        """Report each new connection, and each refused lookup.

        The daemon's messages are notices about connections that it did not make.
        """

        async def send_announcements() -> None:
            while True:
                while self._unannounced:
                    await channel.send(encode(self._with_first_bytes(self._unannounced.popleft())))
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
                if skip := request.get("skip"):
                    connection.recv(skip)
                await splice(channel, connection)
        return {}

    def _with_first_bytes(self, announcement: Json) -> Json:
        """Add what the program has sent already, which saves a round trip. `carry` is told to skip it."""
        with suppress(KeyError, OSError):
            connection, _ = self._waiting[announcement["number"]]
            first = connection.recv(FIRST_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            return announcement | {"first": first.hex()}
        return announcement

    def _allows(self, name: str) -> bool:
        """Return whether any rule could allow a name. If not, tell the running commands and the daemon."""
        if self._ports_of(name):
            self._on_lookup()
            return True
        self._on_notice(f"A lookup of {name} was refused: {self.lookups['refusal']}.")
        self._report({"lookup": name})
        return False

    def _ports_of(self, name: str) -> list[int | None]:
        """Return the port of each rule that matches a name. None stands for any port."""
        return [
            port
            for pattern, port in self.lookups["allowed"]
            if name == pattern or (pattern[0] == "*" and name.endswith(pattern[1:]))
        ]

    def _address_of(self, name: str) -> str:
        try:
            if self._is_redirected:
                return self._fake_addresses.address_of(name)
            ports = sorted({443, *filter(None, self._ports_of(name))})
            self._on_notice(NOT_REDIRECTED.format(name=name, ports=", ".join(map(str, ports))))
            return self._loopback_addresses.address_of(name, ports)
        except OSError as error:
            self._on_notice(f"A lookup of {name} failed: {error.strerror}.")
            raise

    def _original_destination(self, connection: socket.socket) -> Destination:
        address, port = redirect.original_destination(connection)
        return self._fake_addresses.host_at(address), port

    def _listen(
        self, address: tuple[str, int], find: Callable[[socket.socket], Destination]
    ) -> socket.socket:
        """Listen on `address`.

        `find` returns a connection's destination. Its host is None on the proxy's port, where clients name
        their own.
        """
        listener = socket.create_server(address, backlog=MAX_WAITING)
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, self._accept, listener, find)
        return listener

    def _accept(self, listener: socket.socket, find: Callable[[socket.socket], Destination]) -> None:
        with suppress(OSError), ExitStack() as unless_kept:
            connection = unless_kept.enter_context(listener.accept()[0])
            if len(self._waiting) < MAX_WAITING:
                host, port = find(connection)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                number = next(self._numbers)
                timer = asyncio.get_running_loop().call_later(WAIT_SECONDS, self._expire, number)
                self._waiting[number] = connection, timer
                unless_kept.pop_all()
                self._report({"number": number, "host": host, "port": port})

    def _report(self, announcement: Json) -> None:
        self._unannounced.append(announcement)
        self._arrived.set()

    def _expire(self, number: int) -> None:
        connection, _ = self._waiting.pop(number)
        connection.close()
