"""The kernel's rules that redirect a sandbox's outgoing connections to the guest.

Only a process with NET_ADMIN can add them, which the guest is not. In the words of `nft` and `ip` they are:

    chain raw: ip saddr 127.0.0.0/8 ip daddr 127.0.0.0/8 th sport != { 7448, 7453 } notrack
    chain nat: ip daddr != { 127.0.0.0/8, 198.18.0.1 } ip protocol tcp redirect to :7448
               ip daddr != { 127.0.0.0/8, 198.18.0.1 } udp dport 53 redirect to :7453
    ip address add 198.18.0.1/32 dev lo
    ip route add default dev lo src 198.18.0.1 table 100
    ip rule add ipproto tcp table 100
    ip rule add ipproto udp dport 53 table 100

Other traffic has no route, and so fails at once.
"""

import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..protocol.layout import OWN_ADDRESS, REDIRECTED_DNS, REDIRECTED_TCP
from . import netlink
from .netlink import ACK, APPEND, CREATE, EXCLUSIVE, attribute, message, nested

NEW = ACK | CREATE | EXCLUSIVE  # so that a second attempt adds nothing
ANSWER_SECONDS = 1
SO_ORIGINAL_DST = 80

NEW_ADDRESS, NEW_ROUTE, NEW_ROUTING_RULE = 20, 24, 32
LOOPBACK, ROUTING_TABLE = 1, 100

BATCH_BEGIN, BATCH_END, NEW_TABLE, NEW_CHAIN, NEW_RULE = 16, 17, 0xA00, 0xA03, 0xA06
NFTABLES, OUTPUT_HOOK, REGISTER = 10, 3, 1
IP_HEADER, TRANSPORT_HEADER = 1, 2
PROTOCOL, SOURCE, DESTINATION = (IP_HEADER, 9), (IP_HEADER, 12), (IP_HEADER, 16)  # a header and an offset
SOURCE_PORT, DESTINATION_PORT = (TRANSPORT_HEADER, 0), (TRANSPORT_HEADER, 2)


def add_rules(own_addresses: Sequence[str] = ()) -> None:
    """Add the rules to this process's network. Connections to `own_addresses` are not redirected."""
    request_rules(lambda connection: send_rules(connection, own_addresses))


def request_rules(have_sent: Callable[[socket.socket], None]) -> None:
    """Open each netlink socket, call `have_sent` to get the rules sent on it, and check the kernel's reply.

    The routes come last, since `is_in_force` goes by them.
    """
    for protocol in (netlink.NETFILTER, netlink.ROUTE):
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as connection:
            connection.settimeout(ANSWER_SECONDS)
            have_sent(connection)
            netlink.await_acks(connection, _messages(protocol, ()))


def send_rules(connection: socket.socket, own_addresses: Sequence[str] = ()) -> None:
    """Send the rules that belong on a netlink socket. Any other kind of socket is ignored."""
    if connection.family == socket.AF_NETLINK and connection.proto in (netlink.NETFILTER, netlink.ROUTE):
        netlink.send(connection, _messages(connection.proto, own_addresses))


def is_in_force() -> bool:
    """Return whether the last of the rules exists. Connecting a UDP socket only looks up the route."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(("198.18.0.0", 53))
        return bool(probe.getsockname()[0] == OWN_ADDRESS)
    return False


def original_destination(connection: socket.socket) -> tuple[str, int]:
    """Return the address and port that a redirected connection was made to."""
    port, address = struct.unpack("!2xH4s8x", connection.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16))
    return socket.inet_ntoa(address), port


def _messages(protocol: int, own_addresses: Sequence[str]) -> list[bytes]:
    return _routes() if protocol == netlink.ROUTE else _nftables([OWN_ADDRESS, *own_addresses])


def _routes() -> list[bytes]:
    own, ipv4 = socket.inet_aton(OWN_ADDRESS), socket.AF_INET
    address = struct.pack("4BI", ipv4, 32, 0, 0, LOOPBACK)
    route = struct.pack("8BI", ipv4, 0, 0, 0, ROUTING_TABLE, 4, 253, 1, 0)  # static, link scope, unicast
    rule = struct.pack("8BI", ipv4, 0, 0, 0, ROUTING_TABLE, 0, 0, 1, 0)  # the action: look up the table
    rule += attribute(6, struct.pack("I", 100))  # the priority
    tcp, udp = (attribute(22, bytes([protocol])) for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    return [
        message(NEW_ADDRESS, NEW, address, attribute(1, own), attribute(2, own)),
        message(NEW_ROUTE, NEW, route, attribute(4, struct.pack("I", LOOPBACK)), attribute(7, own)),
        message(NEW_ROUTING_RULE, NEW, rule, tcp),
        message(NEW_ROUTING_RULE, NEW, rule, udp, attribute(24, struct.pack("HH", 53, 53))),
    ]


def _nftables(own_addresses: list[str]) -> list[bytes]:
    """Return one transaction. Its `notrack` keeps the sandbox's local traffic out of the kernel's tables."""
    table = struct.pack("!BBH", socket.AF_INET, 0, 0) + _text(1, "sandboxd")
    batch = struct.pack("!BBH", 0, 0, NFTABLES)

    def chain(name: str, kind: str, priority: int) -> bytes:
        hook = nested(4, _number(1, OUTPUT_HOOK), _number(2, priority))
        return message(NEW_CHAIN, ACK | CREATE, table, _text(3, name), hook, _text(7, kind))

    def rule(chain_name: str, *expressions: bytes) -> bytes:
        return message(NEW_RULE, ACK | CREATE | APPEND, table, _text(2, chain_name), nested(4, *expressions))

    local = [b"\x7f", *map(socket.inet_aton, own_addresses)]
    outgoing = b"".join(_match(DESTINATION, prefix, negate=True) for prefix in local)
    tcp, udp = (_match(PROTOCOL, bytes([protocol])) for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    dns = udp + _match(DESTINATION_PORT, (53).to_bytes(2))
    ours = (REDIRECTED_TCP[1].to_bytes(2), REDIRECTED_DNS[1].to_bytes(2))  # replies from these are translated
    not_ours = b"".join(_match(SOURCE_PORT, port, negate=True) for port in ours)
    return [
        message(BATCH_BEGIN, 0, batch),
        message(NEW_TABLE, NEW, table),
        chain("raw", "filter", -300),
        rule("raw", _match(SOURCE, b"\x7f"), _match(DESTINATION, b"\x7f"), not_ours, _expression("notrack")),
        chain("nat", "nat", -100),
        rule("nat", outgoing, tcp, _redirect_to(REDIRECTED_TCP[1])),
        rule("nat", outgoing, dns, _redirect_to(REDIRECTED_DNS[1])),
        message(BATCH_END, 0, batch),
    ]


def _match(field: tuple[int, int], prefix: bytes, *, negate: bool = False) -> bytes:
    """Build the expressions that load the start of a packet's field, and compare it with `prefix`."""
    header, offset = field
    place = _number(2, header), _number(3, offset), _number(4, len(prefix))
    compare = _expression("cmp", _number(1, REGISTER), _number(2, negate), nested(3, attribute(1, prefix)))
    return _expression("payload", _number(1, REGISTER), *place) + compare


def _redirect_to(port: int) -> bytes:
    load = _expression("immediate", _number(1, REGISTER), nested(2, attribute(1, port.to_bytes(2))))
    return load + _expression("redir", _number(1, REGISTER))


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, _text(1, name), nested(2, *attributes))


def _number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!i", value))


def _text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")
