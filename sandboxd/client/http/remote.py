"""HTTP through httpx: to a daemon on another machine, and to any daemon under asyncio."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from typing import Any

import httpx2

from . import (
    CONNECT_TIMEOUT,
    MAX_IDLE_CONNECTIONS,
    BadUrlError,
    BrokenConnectionError,
    Message,
    NotConnectedError,
    Response,
)


class RemoteHttp:
    def __init__(self, url: str, is_local: bool, timeout: float | None) -> None:
        self._client = httpx2.Client(**_options(url, is_local, timeout))
        self.close = self._client.close

    @contextmanager
    def send(self, message: Message) -> Iterator[Response]:
        def parts() -> Iterator[bytes]:
            with _translate_errors():
                yield from response.iter_bytes()

        with _translate_errors():
            response = self._client.send(_build(self._client, message), stream=True)
        with closing(response):
            yield Response(response.status_code, response.headers.get("retry-after", ""), parts())


class AsyncHttp:
    def __init__(self, url: str, is_local: bool) -> None:
        self._client = httpx2.AsyncClient(**_options(url, is_local, None))
        self.close = self._client.aclose

    @asynccontextmanager
    async def send(self, message: Message) -> AsyncIterator[tuple[int, str, AsyncIterator[bytes]]]:
        """Send a request, and give what a `Response` has."""

        async def parts() -> AsyncGenerator[bytes, None]:
            with _translate_errors():
                async for part in response.aiter_bytes():
                    yield part

        if isinstance(message.content, Iterable) and not isinstance(message.content, bytes):
            message = message._replace(content=_iterate_in_thread(iter(message.content)))
        with _translate_errors():
            response = await self._client.send(_build(self._client, message), stream=True)
        async with aclosing(response), aclosing(parts()) as body:
            yield response.status_code, response.headers.get("retry-after", ""), body


def _options(url: str, is_local: bool, timeout: float | None) -> dict[str, Any]:
    with _translate_errors():
        httpx2.URL(url)
    options: dict[str, Any] = {
        "timeout": httpx2.Timeout(timeout, connect=timeout or CONNECT_TIMEOUT),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=MAX_IDLE_CONNECTIONS),
        "trust_env": not is_local,  # a proxy would connect to its own loopback, not ours
    }
    if is_local and url.startswith("http:"):  # no TLS, so skip up to 70 ms of loading CAs
        options["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return options


def _build(client: httpx2.Client | httpx2.AsyncClient, message: Message) -> httpx2.Request:
    return client.build_request(message.method, message.url, content=message.content, headers=message.headers)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol) as error:
        raise BadUrlError(error) from error
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        raise NotConnectedError(str(error) or type(error).__name__) from error
    except httpx2.RequestError as error:
        raise BrokenConnectionError(str(error) or type(error).__name__) from error


async def _iterate_in_thread(parts: Iterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Read a blocking iterator, such as a file, without blocking the event loop."""
    while (part := await asyncio.to_thread(next, parts, None)) is not None:
        yield part
