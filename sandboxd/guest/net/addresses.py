"""Gives each name an address of its own, so that a connection's address tells which host is meant."""

import asyncio
import binascii
import errno
import itertools
import socket
from collections.abc import Callable

FIRST = int.from_bytes(socket.inet_aton("198.18.1.0"))
COUNT = (1 << 17) - 512  # up to 198.19.254.255
MAX_NAMES = 100_000

MAX_LISTENERS = 1000
LISTEN_SECONDS = 120
"""How long a name's listeners stay open after a lookup.

They must outlast Java's cache of 30 s. Meanwhile, no server of the user's can bind their ports on all
addresses.
"""


class FakeAddresses:
    """Addresses from a range that is reserved for benchmarks, for when the kernel redirects connections.

    An address is never reused within a session. It comes from a hash of the name, so that an address which a
    program has saved is unlikely to mean another host in a later session.
    """

    def __init__(self) -> None:
        self._names: dict[int, str] = {}

    def address_of(self, name: str) -> str:
        slot = binascii.crc32(name.encode()) % COUNT
        while self._names.get(slot, name) != name:
            slot = (slot + 1) % COUNT
        if slot not in self._names and len(self._names) >= MAX_NAMES:
            raise OSError(
                errno.ENOSPC, f"this session has looked up {MAX_NAMES} names. Stop the sandbox once"
            )
        self._names[slot] = name
        return socket.inet_ntoa((FIRST + slot).to_bytes(4))

    def host_at(self, address: str) -> str:
        """Return the name that has this address, or else the address itself."""
        return self._names.get(int.from_bytes(socket.inet_aton(address)) - FIRST, address)


class LoopbackAddresses:
    """Loopback addresses, with a listener for each port, for when the kernel cannot redirect connections."""

    def __init__(self, listen: Callable[[tuple[str, int], str], socket.socket]) -> None:
        self._listen = listen
        self._unused = (f"127.77.{n >> 8}.{n & 255}" for n in itertools.cycle(range(1, 1 << 16)))
        self._names: dict[str, tuple[str, dict[int, socket.socket], asyncio.TimerHandle]] = {}

    def address_of(self, name: str, ports: list[int]) -> str:
        """Listen on `ports` for a name.

        This fails if a server of the user's has one of the ports, so that it is not taken for this host.
        """
        address, listeners, timer = self._names.pop(name, None) or (next(self._unused), {}, None)
        if timer:
            timer.cancel()
        while self._names and len(ports) + sum(len(each[1]) for each in self._names.values()) > MAX_LISTENERS:
            self._close(next(iter(self._names)))
        timer = asyncio.get_running_loop().call_later(LISTEN_SECONDS, self._close, name)
        self._names[name] = address, listeners, timer
        for port in ports:
            if port not in listeners:
                try:
                    listeners[port] = self._listen((address, port), name)
                except OSError as error:
                    self._close(name)
                    raise OSError(error.errno, f"a server in the sandbox has port {port}") from error
        return address

    def _close(self, name: str) -> None:
        _, listeners, timer = self._names.pop(name)
        timer.cancel()
        for listener in listeners.values():
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()
