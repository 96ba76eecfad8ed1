"""What the transports need of an HTTP library.

`remote.py` uses httpx, for its proxies, TLS and asyncio. `loopback.py` serves blocking calls to a daemon on
this machine with the standard library, because importing httpx takes longer than a whole `docker exec`.
"""

from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

Content = bytes | Iterable[bytes] | AsyncIterable[bytes]

CONNECT_TIMEOUT = 10
MAX_IDLE_CONNECTIONS = 32


class Message(NamedTuple):
    """A request, ready to be sent."""

    method: str
    url: str
    headers: dict[str, str]
    content: Content | None


class Response(NamedTuple):
    """A response whose body is still to be read."""

    status: int
    retry_after: str
    parts: Iterator[bytes]


class BadUrlError(Exception):
    pass


class NotConnectedError(Exception):
    """No connection could be made, so the request was not sent."""


class BrokenConnectionError(Exception):
    pass


class Http(Protocol):
    def send(self, message: Message) -> AbstractContextManager[Response]:
        """Send a request. This and the response's parts raise the errors above."""

    def close(self) -> None:
        """Close all connections, also those that other threads are using."""
