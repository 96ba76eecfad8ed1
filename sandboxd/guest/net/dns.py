"""A DNS server for programs that ignore the proxy variables, such as Java and Node's fetch.

Each name resolves to a loopback address of its own, where the guest listens on port 443. The address of a
connection therefore tells which host the program wants.
"""

import asyncio
import itertools
import re
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

ADDRESS = "127.0.0.53"
MAX_NAMES = 500
LISTEN_SECONDS = 120
"""How long a name's listener stays open after a lookup.

It must outlast Java's cache of 30 s. Meanwhile, no server of the user's can bind 443 on all addresses.
"""

QUERY = re.compile(rb"..[\x00-\x07].\x00\x01.{6}((?:[\x01-\x3f][^\x00]+)?\x00..\x00\x01)", re.DOTALL)
TYPE_A = b"\x00\x01"
FOUND, FAILED, NO_SUCH_NAME = 0, 2, 3
REPLY_FLAGS = 0x8180  # a response, with recursion desired and available

Listen = Callable[[tuple[str, int], str], socket.socket]


class Resolver:
    def __init__(self, listen: Listen) -> None:
        self._listen = listen
        self._names: dict[str, tuple[socket.socket, asyncio.TimerHandle]] = {}
        self._addresses = (f"127.77.{n >> 8}.{n & 255}" for n in itertools.cycle(range(1, 1 << 16)))
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        with suppress(OSError):  # the proxy works without it
            self._socket.bind((ADDRESS, 53))
            asyncio.get_running_loop().add_reader(self._socket, self._serve)
            with open("/etc/resolv.conf", "w") as file:
                file.write(f"nameserver {ADDRESS}\n")

    def _serve(self) -> None:
        with suppress(OSError):
            query, client = self._socket.recvfrom(1500)
            if match := QUERY.match(query):
                code, address = self._resolve(_parse_name(match[1]), match[1][-4:-2])
                header = query[:2] + struct.pack("!5H", REPLY_FLAGS | code, 1, bool(address), 0, 0)
                record = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + address if address else b""
                self._socket.sendto(header + match[1] + record, client)

    def _resolve(self, name: str, kind: bytes) -> tuple[int, bytes]:
        """Return the DNS response code, and the packed IPv4 address or b"" if there is none."""
        if not re.fullmatch(r"[a-z0-9_.-]{1,253}", name) or name.endswith((".arpa", ".invalid")):
            return NO_SUCH_NAME, b""
        if kind != TYPE_A:
            return FOUND, b""
        if name.rpartition(".")[2] == "localhost":
            return FOUND, socket.inet_aton("127.0.0.1")
        if name in self._names:
            listener, timer = self._names.pop(name)
            timer.cancel()
        else:
            if len(self._names) >= MAX_NAMES:
                self._close_listener(next(iter(self._names)))
            try:
                listener = self._listen((next(self._addresses), 443), name)
            except OSError:  # the user's own server has 443, and must not be taken for this name
                return FAILED, b""
        timer = asyncio.get_running_loop().call_later(LISTEN_SECONDS, self._close_listener, name)
        self._names[name] = listener, timer
        return FOUND, socket.inet_aton(listener.getsockname()[0])

    def _close_listener(self, name: str) -> None:
        listener, timer = self._names.pop(name)
        timer.cancel()
        asyncio.get_running_loop().remove_reader(listener)
        listener.close()


def _parse_name(question: bytes) -> str:
    labels, rest = [], question[:-5]
    while rest:
        labels.append(rest[1 : 1 + rest[0]])
        rest = rest[1 + rest[0] :]
    return b".".join(labels).decode("latin-1").lower()
