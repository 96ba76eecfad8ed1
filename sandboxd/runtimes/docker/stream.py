"""Connects the stdin and stdout of a `docker exec` to asyncio."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress
from typing import Any

import docker

HEADER = struct.Struct("!BxxxI")  # each frame of output starts with its stream and its length
STDOUT = 1


def open_exec(api: docker.APIClient, container: str, command: list[str]) -> socket.socket:
    """Start a command in a container, and return a plain socket that is attached to it.

    The command must wait for input before it writes: reading the HTTP headers may swallow early output.
    """
    created = api.exec_create(container, command, stdin=True, user="0:0", workdir="/")
    stream: Any = api.exec_start(created["Id"], socket=True)
    inner = getattr(stream, "_sock", stream)
    inner.settimeout(None)
    if type(inner) is socket.socket:
        local = inner.dup()
        stream._response.close()
        return local
    # asyncio cannot take over a TLS socket or an SSH channel, so threads copy to a plain one.
    local, remote = socket.socketpair()
    for source, target in ((inner, remote), (remote, inner)):
        threading.Thread(target=_copy, args=(source, target, stream), daemon=True).start()
    return local


def _copy(source: Any, target: Any, stream: Any) -> None:
    with suppress(OSError, ValueError):
        while data := source.recv(1 << 18):
            target.sendall(data)
    with suppress(OSError, ValueError):
        target.shutdown(socket.SHUT_RDWR)
    source.close()
    stream._response.close()


class Demultiplexer(asyncio.Protocol):
    """Splits the engine's frames: stdout goes to `inner`, and stderr becomes the error at the end."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self._header = b""
        self._stream = STDOUT
        self._remaining = 0
        self._stderr = b""

    def data_received(self, data: bytes) -> None:
        position = 0
        while position < len(data):
            part = data[position : position + (self._remaining or HEADER.size - len(self._header))]
            position += len(part)
            if not self._remaining:
                self._header += part
                if len(self._header) == HEADER.size:
                    self._stream, self._remaining = HEADER.unpack(self._header)
                    self._header = b""
                continue
            self._remaining -= len(part)
            if self._stream == STDOUT:
                self._inner.data_received(part)
            else:
                self._stderr = (self._stderr + part)[-500:]

    def connection_lost(self, exc: Exception | None) -> None:
        stderr = self._stderr.decode(errors="replace").strip()
        self._inner.connection_lost(ConnectionError(stderr) if stderr else exc)
