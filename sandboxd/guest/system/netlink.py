"""Builds netlink messages, with which the kernel's network is configured, and reads their replies."""

import errno
import os
import socket
import struct

ROUTE, NETFILTER = 0, 12  # netlink protocols
REQUEST, ACK, EXCLUSIVE, CREATE, APPEND = 0x1, 0x4, 0x200, 0x400, 0x800  # flags of a message
NESTED = 0x8000
HEADER = struct.Struct("IHHII")
ERROR = 2  # the type of an acknowledgement, whose code is 0 for success


def message(kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return HEADER.pack(HEADER.size + len(body), kind, REQUEST | flags, 0, 0) + body


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | NESTED, b"".join(attributes))


def send(connection: socket.socket, messages: list[bytes]) -> None:
    """Send messages to the kernel.

    With an explicit address the kernel checks only the sender's capabilities, and not also those of the
    process that opened the socket.
    """
    connection.sendto(b"".join(messages), socket.MSG_DONTWAIT, (0, 0))


def await_acks(connection: socket.socket, messages: list[bytes]) -> None:
    """Read the acknowledgements that the messages ask for. Raises any error, except that something exists."""
    missing = sum(bool(HEADER.unpack_from(sent)[2] & ACK) for sent in messages)
    while missing:
        reply = connection.recv(1 << 16)
        if HEADER.unpack_from(reply)[1] == ERROR:
            missing -= 1
            if (code := -struct.unpack_from("i", reply, HEADER.size)[0]) not in (0, errno.EEXIST):
                raise OSError(code, os.strerror(code))
