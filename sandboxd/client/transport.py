"""Sends requests over HTTP, retries them when that is safe, and turns failures into our errors."""

import asyncio
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx2

from ..errors import ConnectionFailedError, InvalidRequestError, SandboxdError, UnavailableError, from_problem
from ..models import Problem
from . import callers
from .discovery import find_token, find_url

T = TypeVar("T")
Content = bytes | Iterable[bytes] | AsyncIterable[bytes]

LOOPBACK = ("127.0.0.1", "::1", "localhost")
FIRST_DELAY = 0.25  # seconds before the first retry, doubled for each later one
MAX_DELAY = 10
RESUME_DELAY = 0.25
RESTART_RETRIES = 60  # one second apart, for requests that survive a restart


@dataclass
class Request:
    """An HTTP request to the API, with the rules for retrying it. `path` is relative to /v1."""

    method: str
    path: str
    params: dict[str, Any] = field(default_factory=dict)
    content: Content | None = None
    headers: dict[str, str] = field(default_factory=dict)
    idempotent: bool = True
    """Whether the request may be resent when it is unknown if the daemon acted on it."""
    survives_restart: bool = False
    """Whether to retry for about a minute, so that a long wait survives a restart of the daemon."""
    survives_restart_once_sent: bool = False
    """Whether to set `survives_restart` once a daemon was reached. Without a daemon, it fails as usual."""
    stream_error: SandboxdError | None = None
    """The error that broke the stream that this request resumes. Raised if the daemon does not come back."""


@dataclass
class Call(Generic[T]):
    """One request, and the function that parses its whole reply."""

    request: Request
    parse: Callable[[httpx2.Response], T]


@dataclass
class Stream(Generic[T]):
    """One request whose reply is parsed as it arrives."""

    request: Request
    feed: Callable[[bytes], Iterable[T]]
    """The parser. It is called with each part of the body, and with b"" at the end."""
    refetch_error: bool = False
    """Whether to repeat the request if the body breaks off, to get the error that a raw body cannot carry."""
    resume: Callable[[], "Stream[T]"] | None = None
    """Returns the Stream that continues this one after it broke off."""


class _Transport:
    """What the blocking and the asyncio transport share: options, the retry policy, and errors."""

    def __init__(self, url: str | None, token: str | None, retries: int) -> None:
        self.url = (url or find_url()).rstrip("/")
        self.retries = retries
        self.token = token = (token or find_token()).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise InvalidRequestError("invalid_token", "The token must be one line of ASCII text.")
        with self._translate_errors():
            self.is_local = httpx2.URL(self.url).host in LOOPBACK
        self._options: dict[str, Any] = {
            "headers": {"authorization": f"Bearer {token}", "accept-encoding": "identity"},
            "timeout": httpx2.Timeout(None, connect=10),  # a command's own timeout is the only one
            "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=32),
            "trust_env": not self.is_local,  # a proxy would connect to its own loopback, not ours
        }
        if self.is_local and self.url.startswith("http:"):  # no TLS, so skip up to 70 ms of loading CAs
            self._options["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def _build(self, http: httpx2.Client | httpx2.AsyncClient, request: Request) -> httpx2.Request:
        params = {key: value for key, value in request.params.items() if value is not None} or None
        url = f"{self.url}/v1{request.path}"
        headers = request.headers | ({"sandboxd-caller": caller} if (caller := callers.current.get()) else {})
        return http.build_request(
            request.method, url, params=params, content=request.content, headers=headers
        )

    def _retry_delay(self, request: Request, error: SandboxdError, attempt: int) -> float:
        """Return the seconds to wait before the next attempt, or raise the error if there must be none."""
        unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        resendable = request.content is None or isinstance(request.content, bytes)
        if isinstance(error, ConnectionFailedError):
            can_retry = unsent or (resendable and request.idempotent)
        else:
            can_retry = resendable and error.retry_after is not None
        daemon_left = not unsent and error.code in ("connection_failed", "not_ready")
        if request.survives_restart_once_sent and daemon_left:
            request.survives_restart = True
        if can_retry and request.survives_restart and self.retries and attempt < RESTART_RETRIES:
            return 1
        if not can_retry or attempt >= self.retries:
            raise request.stream_error if unsent and request.stream_error else error
        return min(MAX_DELAY, error.retry_after or FIRST_DELAY * 2.0**attempt)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol) as error:
            detail = f"Cannot make a request to {self.url!r}: {error}"
            raise InvalidRequestError("invalid_url", detail) from error
        except httpx2.ConnectError as error:
            detail = f"Cannot reach sandboxd at {self.url} ({error}). Start it with `sandboxd serve`."
            raise ConnectionFailedError("connection_failed", detail) from error
        except httpx2.RequestError as error:
            detail = f"The connection to sandboxd at {self.url} broke off: {error or type(error).__name__}"
            raise ConnectionFailedError("connection_failed", detail) from error
        except UnicodeEncodeError as error:
            detail = f"{error.object[:200]!r} is not Unicode text."
            raise InvalidRequestError("invalid_request", detail) from error

    def parse_error(self, response: httpx2.Response) -> SandboxdError:
        """Return the error that a failed response describes. Its body need not come from sandboxd."""
        header = response.headers.get("retry-after", "")
        retry_after = float(header) if header.isdecimal() else None
        try:
            problem = Problem.model_validate_json(response.content)
            code, detail, errno = problem.code, problem.detail, problem.errno
        except ValueError:
            detail = f"{self.url} answered {response.status_code}: {response.text[:200]}"
            code, errno = "http_error", None
        return from_problem(response.status_code, code, detail, retry_after, errno)


class Transport(_Transport):
    def __init__(self, url: str | None, token: str | None, retries: int) -> None:
        super().__init__(url, token, retries)
        self.http = httpx2.Client(**self._options)

    def call(self, call: Call[T]) -> T:
        return call.parse(self._send(call.request, stream=False))

    def stream(self, stream: Stream[T]) -> Generator[T, None, None]:
        while True:
            with closing(self._send(stream.request, stream=True)) as response:
                try:
                    with self._translate_errors():
                        for data in response.iter_bytes():
                            yield from stream.feed(data)
                    yield from stream.feed(b"")
                    return
                except (ConnectionFailedError, UnavailableError) as error:
                    if stream.refetch_error:
                        with suppress(ConnectionFailedError):
                            self._send(stream.request, stream=True, attempt=self.retries).close()
                    if not (stream.resume and self.retries):
                        raise
                    stream = stream.resume()
                    stream.request.stream_error = error
            time.sleep(RESUME_DELAY)

    def _send(self, request: Request, stream: bool, attempt: int = 0) -> httpx2.Response:
        try:
            with self._translate_errors():
                response = self.http.send(self._build(self.http, request), stream=stream)
                if response.is_success:
                    return response
                response.read()
            raise self.parse_error(response)
        except SandboxdError as error:
            time.sleep(self._retry_delay(request, error, attempt))
        return self._send(request, stream, attempt + 1)


class AsyncTransport(_Transport):
    def __init__(self, url: str | None, token: str | None, retries: int) -> None:
        super().__init__(url, token, retries)
        self.http = httpx2.AsyncClient(**self._options)

    async def call(self, call: Call[T]) -> T:
        return call.parse(await self._send(call.request, stream=False))

    async def stream(self, stream: Stream[T]) -> AsyncGenerator[T, None]:
        while True:
            async with aclosing(await self._send(stream.request, stream=True)) as response:
                try:
                    with self._translate_errors():
                        async for data in response.aiter_bytes():
                            for item in stream.feed(data):
                                yield item
                    for item in stream.feed(b""):
                        yield item
                    return
                except (ConnectionFailedError, UnavailableError) as error:
                    if stream.refetch_error:
                        with suppress(ConnectionFailedError):
                            repeat = await self._send(stream.request, stream=True, attempt=self.retries)
                            await repeat.aclose()
                    if not (stream.resume and self.retries):
                        raise
                    stream = stream.resume()
                    stream.request.stream_error = error
            await asyncio.sleep(RESUME_DELAY)

    async def _send(self, request: Request, stream: bool, attempt: int = 0) -> httpx2.Response:
        if isinstance(request.content, Iterable) and not isinstance(request.content, bytes):
            request.content = _iterate_in_thread(iter(request.content))
        try:
            with self._translate_errors():
                response = await self.http.send(self._build(self.http, request), stream=stream)
                if response.is_success:
                    return response
                await response.aread()
            raise self.parse_error(response)
        except SandboxdError as error:
            await asyncio.sleep(self._retry_delay(request, error, attempt))
        return await self._send(request, stream, attempt + 1)


async def _iterate_in_thread(parts: Iterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Read a blocking iterator, such as a file, without blocking the event loop."""
    while (part := await asyncio.to_thread(next, parts, None)) is not None:
        yield part
