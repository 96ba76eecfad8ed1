"""The sandbox's DNS server. It asks no other server: each name gets an address that leads to the guest."""

import asyncio
import re
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from ..protocol.layout import REDIRECTED_DNS

ADDRESS = "127.0.0.53"
QUERY = re.compile(rb"..[\x00-\x07].\x00\x01.{6}((?:[\x01-\x3f][^\x00]+)?\x00..\x00\x01)", re.DOTALL)
TYPE_A = b"\x00\x01"
FOUND, FAILED, NO_SUCH_NAME = 0, 2, 3
REPLY_FLAGS = 0x8180  # a response, with recursion desired and available


class DnsServer:
    """`allows` says whether a name exists. `address_of` returns its IPv4 address, or raises OSError."""

    def __init__(self, allows: Callable[[str], bool], address_of: Callable[[str], str]) -> None:
        self._allows, self._address_of = allows, address_of
        for address in ((ADDRESS, 53), REDIRECTED_DNS):
            listener = socket.socket(type=socket.SOCK_DGRAM)
            listener.setblocking(False)
            with suppress(OSError):  # the proxy works without it
                listener.bind(address)
                asyncio.get_running_loop().add_reader(listener, self._serve, listener)
        with suppress(OSError), open("/etc/resolv.conf", "w") as file:
            file.write(f"nameserver {ADDRESS}\n")

    def _serve(self, listener: socket.socket) -> None:
        with suppress(OSError):
            query, client = listener.recvfrom(1500)
            if match := QUERY.match(query):
                code, address = self._resolve(_parse_name(match[1]), match[1][-4:-2])
                header = query[:2] + struct.pack("!5H", REPLY_FLAGS | code, 1, bool(address), 0, 0)
                record = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + address if address else b""
                listener.sendto(header + match[1] + record, client)

    def _resolve(self, name: str, kind: bytes) -> tuple[int, bytes]:
        """Return the DNS response code, and the packed IPv4 address or b"" if there is none."""
        if not re.fullmatch(r"[a-z0-9_.-]{1,253}", name) or name.endswith((".arpa", ".invalid")):
            return NO_SUCH_NAME, b""
        if kind != TYPE_A:
            return FOUND, b""
        if name.rpartition(".")[2] == "localhost":
            return FOUND, socket.inet_aton("127.0.0.1")
        if not self._allows(name):
            return NO_SUCH_NAME, b""
        try:
            return FOUND, socket.inet_aton(self._address_of(name))
        except OSError:
            return FAILED, b""


def _parse_name(question: bytes) -> str:
    labels, rest = [], question[:-5]
    while rest:
        labels.append(rest[1 : 1 + rest[0]])
        rest = rest[1 + rest[0] :]
    return b".".join(labels).decode("latin-1").lower()
