"""Plain HTTP to a daemon on this machine, with a pool of connections that threads can share."""

import re
import socket
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import cast
from weakref import WeakSet

from . import (
    CONNECT_TIMEOUT,
    MAX_IDLE_CONNECTIONS,
    BrokenConnectionError,
    Message,
    NotConnectedError,
    Response,
)

ORIGIN = re.compile(r"http://((?:127\.0\.0\.1|localhost|\[::1\])(?::[1-5]?\d{1,4}|:6[0-4]\d{3})?)")
IDLE_SECONDS = 30  # well before the daemon closes an idle connection
BLOCK = 1 << 20


class LoopbackHttp:
    def __init__(self, origin: str, timeout: float | None) -> None:
        self._origin, self._timeout = origin, timeout
        self._idle: deque[tuple[HTTPConnection, float]] = deque()
        self._connections: WeakSet[HTTPConnection] = WeakSet()
        self._is_closed = False

    @contextmanager
    def send(self, message: Message) -> Iterator[Response]:
        connection, is_reusable = self._take_idle() or self._connect(), False
        try:
            _write(connection, message.url.removeprefix(self._origin), message)
            with _translate_errors():
                response = connection.getresponse()
            with response:
                yield Response(response.status, response.getheader("retry-after", ""), _read(response))
                is_reusable = response.isclosed() and not response.will_close
        finally:
            if is_reusable and len(self._idle) < MAX_IDLE_CONNECTIONS:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def close(self) -> None:
        self._is_closed = True
        for connection in list(self._connections):
            with suppress(OSError, AttributeError):  # it is closed already
                connection.sock.shutdown(socket.SHUT_RDWR)
        self._take_idle()  # closes them all, since none is usable now

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < IDLE_SECONDS and self._is_open(connection.sock):
                    return connection
                connection.close()
        return None

    def _is_open(self, sock: socket.socket) -> bool:
        """Whether an idle connection is still usable. If the daemon has closed it, it is readable."""
        sock.setblocking(False)
        try:
            sock.recv(1)
        except OSError as error:
            sock.settimeout(self._timeout)
            return isinstance(error, BlockingIOError)
        return False

    def _connect(self) -> HTTPConnection:
        if self._is_closed:
            raise RuntimeError("The client has been closed.")
        connection = HTTPConnection(self._origin.removeprefix("http://"), timeout=CONNECT_TIMEOUT)
        try:
            connection.connect()
        except OSError as error:
            raise NotConnectedError(error) from error
        connection.sock.settimeout(self._timeout)
        self._connections.add(connection)
        return connection


def _write(connection: HTTPConnection, target: str, message: Message) -> None:
    """Write a request. If the daemon stops reading it, return, since its response may say why."""
    content = message.content or b""
    with _translate_errors(), suppress(ConnectionError):
        if isinstance(content, bytes):
            return connection.request(message.method, target, content or None, message.headers)
        connection.request(message.method, target, None, message.headers | {"transfer-encoding": "chunked"})
    for part in cast(Iterable[bytes], () if isinstance(content, bytes) else content):
        try:  # only around the send: an error in reading the content is the caller's
            connection.send(b"%x\r\n%b\r\n" % (len(part), part) if part else b"")
        except OSError:
            return None
    with suppress(OSError):
        connection.send(b"0\r\n\r\n")
    return None


def _read(response: HTTPResponse) -> Iterator[bytes]:
    with _translate_errors():
        while part := response.read1(BLOCK):
            yield part
        if response.length:
            raise IncompleteRead(b"", response.length)
        response.close()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except IncompleteRead as error:
        raise BrokenConnectionError("the reply is incomplete") from error
    except (OSError, HTTPException) as error:
        raise BrokenConnectionError(error) from error
