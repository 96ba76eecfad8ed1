"""Connects the stdin and stdout of a command in a pod to asyncio, over a WebSocket.

The Kubernetes client's own exec is not used, because it blocks, and keeps a copy of all that it has read.
"""

import asyncio
import ssl
from functools import cache
from typing import Any
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.typing import Subprotocol

from ...errors import UnavailableError
from .cluster import Cluster

STDIN, STDOUT = b"\0", 1
BLOCK = 256 << 10


async def open_exec(
    cluster: Cluster, pod: str, container: str, command: list[str], protocol: asyncio.Protocol
) -> asyncio.WriteTransport:
    """Start a command in a pod. Its stdout goes to `protocol`, and the returned transport is its stdin."""
    host, headers, options = await cluster.configured(_connection_options)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
    query = urlencode({"container": container, "command": command} | streams, doseq=True)
    url = f"ws{host.removeprefix('http')}/api/v1/namespaces/{cluster.namespace}/pods/{pod}/exec?{query}"
    try:
        socket = await connect(
            url,
            additional_headers=headers,
            subprotocols=[Subprotocol("v4.channel.k8s.io")],
            compression=None,
            max_size=4 << 20,
            ping_timeout=60,
            **options,
        )
    except (OSError, WebSocketException) as error:
        body = bytes(getattr(getattr(error, "response", None), "body", b"")).decode(errors="replace")[:300]
        detail = f"Cannot reach the pod {pod}: {str(error) or 'no answer'}. {body}".strip()
        raise UnavailableError("engine_unavailable", detail, retry_after=2) from error
    return _Transport(socket, protocol)


def _connection_options(settings: Any) -> tuple[str, dict[str, str], dict[str, Any]]:
    """Return the API server's URL, and the headers and WebSocket options that the client's settings imply."""
    headers = {auth["key"]: auth["value"] for auth in settings.auth_settings().values() if auth["value"]}
    options: dict[str, Any] = {"proxy": settings.proxy or None}
    if settings.host.startswith("https"):
        files = settings.ssl_ca_cert, settings.cert_file, settings.key_file
        options["ssl"] = _tls(settings.verify_ssl, *files)
        if settings.tls_server_name:
            options["server_hostname"] = settings.tls_server_name
    return settings.host.rstrip("/"), headers, options


@cache
def _tls(verify: bool, authority: str | None, certificate: str | None, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' own authorities fail the strict checks
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


class _Transport(asyncio.Transport):
    """A transport over the exec WebSocket. Its send queue has no limit, because the link enforces one."""

    def __init__(self, socket: ClientConnection, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._socket, self._protocol = socket, protocol
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._unsent, self._reading = 0, asyncio.Event()
        self._reading.set()
        self._tasks = [asyncio.create_task(self._send()), asyncio.create_task(self._receive())]

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent += len(data)
        for start in range(0, len(data), BLOCK):
            self._outbox.put_nowait(STDIN + data[start : start + BLOCK])

    def get_write_buffer_size(self) -> int:
        return self._unsent

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def is_closing(self) -> bool:
        return self._socket.transport.is_closing()

    def abort(self) -> None:
        self._socket.transport.abort()
        self._reading.set()

    async def _send(self) -> None:
        try:
            while True:
                message = await self._outbox.get()
                await self._socket.send(message)
                self._unsent -= len(message) - len(STDIN)
        except WebSocketException:
            self.abort()

    async def _receive(self) -> None:
        stderr = b""
        try:
            while await self._reading.wait():
                message = await self._socket.recv(decode=False)
                if message and message[0] == STDOUT:
                    self._protocol.data_received(message[1:])
                else:
                    stderr = (stderr + message[1:])[-500:]
        except WebSocketException as error:
            reason = stderr.decode(errors="replace").strip() or str(error)
            self._protocol.connection_lost(ConnectionError(reason))
        finally:
            self._tasks[0].cancel()
            self.abort()
