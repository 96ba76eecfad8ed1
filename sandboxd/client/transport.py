"""Sends requests over HTTP, retries them when that is safe, and turns failures into our errors."""

import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

from ..errors import ConnectionFailedError, InvalidRequestError, SandboxdError, UnavailableError, from_problem
from . import callers
from .discovery import find_token, find_url
from .http import BadUrlError, BrokenConnectionError, Content, Http, Message, NotConnectedError
from .http.loopback import ORIGIN, LoopbackHttp

T = TypeVar("T")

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


class RawReply(NamedTuple):
    status: int
    content: bytes


@dataclass
class Call(Generic[T]):
    """One request, and the function that parses its whole reply."""

    request: Request
    parse: Callable[[RawReply], T]


@dataclass
class Stream(Generic[T]):
    """One request whose reply is parsed as it arrives."""

    request: Request
    feed: Callable[[bytes], Iterable[T]]
    """The parser. It is called with each part of the body, and with b"" at the end."""
    refetch_error: bool = False
    """Whether to repeat the request if the body breaks off, to get the error that a raw body cannot carry."""
    resume: Callable[[], "Stream[T] | None"] = lambda: None
    """Returns the Stream that continues this one after it broke off, if there is one."""


class _Transport:
    """What the blocking and the asyncio transport share: options, the retry policy, and errors."""

    def __init__(self, url: str | None, token: str | None, retries: int) -> None:
        self.url = (url or find_url()).rstrip("/")
        self.retries = retries
        self.token = token = (token or find_token()).strip()
        if not (token.isascii() and token.isprintable() and token):
            raise InvalidRequestError("invalid_token", "The token must be one line of ASCII text.")
        try:
            self.is_local = urlsplit(self.url).hostname in LOOPBACK
        except ValueError:  # httpx words the error
            self.is_local = False

    def _build(self, request: Request) -> Message:
        params = {key: _query_value(value) for key, value in request.params.items() if value is not None}
        url = f"{self.url}/v1{request.path}{'?' if params else ''}{urlencode(params, doseq=True)}"
        headers = {"authorization": f"Bearer {self.token}", "accept-encoding": "identity"} | request.headers
        headers |= {"sandboxd-caller": caller} if (caller := callers.current.get()) else {}
        return Message(request.method, url, headers, request.content)

    def _retry_delay(self, request: Request, error: SandboxdError, attempt: int) -> float:
        """Return the seconds to wait before the next attempt, or raise the error if there must be none."""
        unsent = isinstance(error.__cause__, NotConnectedError)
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

    def _resume(self, stream: Stream[T], error: SandboxdError) -> Stream[T]:
        """Return the stream that continues a broken one, or raise its error if there is none."""
        if not (self.retries and (rest := stream.resume())):
            raise error
        rest.request.stream_error = error
        return rest

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BadUrlError as error:
            detail = f"Cannot make a request to {self.url!r}: {error}"
            raise InvalidRequestError("invalid_url", detail) from error
        except NotConnectedError as error:
            detail = f"Cannot reach sandboxd at {self.url} ({error}). Start it with `sandboxd serve`."
            raise ConnectionFailedError("connection_failed", detail) from error
        except BrokenConnectionError as error:
            detail = f"The connection to sandboxd at {self.url} broke off: {error}"
            raise ConnectionFailedError("connection_failed", detail) from error
        except UnicodeEncodeError as error:
            detail = f"{error.object[:200]!r} is not Unicode text."
            raise InvalidRequestError("invalid_request", detail) from error

    def parse_error(self, status: int, body: bytes, retry_after: str = "") -> SandboxdError:
        """Return the error that a failed response describes. Its body need not come from sandboxd."""
        try:
            problem = json.loads(body)
            code, detail, errno = str(problem["code"]), str(problem["detail"]), problem.get("errno")
        except (ValueError, TypeError, KeyError):
            detail = f"{self.url} answered {status}: {body.decode(errors='replace')[:200]}"
            code, errno = "http_error", None
        return from_problem(
            status, code, detail, float(retry_after) if retry_after.isdecimal() else None, errno
        )


class Transport(_Transport):
    def __init__(
        self, url: str | None, token: str | None, retries: int, timeout: float | None = None
    ) -> None:
        """By default nothing times out: a command's own timeout is the only one."""
        super().__init__(url, token, retries)
        if ORIGIN.fullmatch(self.url):
            self.http: Http = LoopbackHttp(self.url, timeout)
        else:
            from .http.remote import RemoteHttp

            with self._translate_errors():
                self.http = RemoteHttp(self.url, self.is_local, timeout)

    def call(self, call: Call[T]) -> T:
        with self._send(call.request, read=True) as (status, parts):
            return call.parse(RawReply(status, b"".join(parts)))

    def stream(self, stream: Stream[T]) -> Generator[T, None, None]:
        while True:
            with self._send(stream.request) as (_, parts):
                try:
                    with self._translate_errors():
                        for data in parts:
                            yield from stream.feed(data)
                    yield from stream.feed(b"")
                    return
                except (ConnectionFailedError, UnavailableError) as error:
                    if stream.refetch_error:
                        with (
                            suppress(ConnectionFailedError),
                            self._send(stream.request, attempt=self.retries),
                        ):
                            pass
                    stream = self._resume(stream, error)
            time.sleep(RESUME_DELAY)

    @contextmanager
    def _send(
        self, request: Request, read: bool = False, attempt: int = 0
    ) -> Iterator[tuple[int, Iterable[bytes]]]:
        """Send a request until it succeeds, and give the status and body.

        With `read`, a broken body is retried.
        """
        while True:
            with ExitStack() as stack:
                try:
                    with self._translate_errors():
                        status, retry_after, parts = stack.enter_context(self.http.send(self._build(request)))
                        if not 200 <= status < 300:
                            raise self.parse_error(status, b"".join(parts), retry_after)
                        body = list(parts) if read else parts
                except SandboxdError as error:
                    delay = self._retry_delay(request, error, attempt)
                else:
                    yield status, body
                    return
            time.sleep(delay)
            attempt += 1


class AsyncTransport(_Transport):
    """The mirror of `Transport`. It imports asyncio late, which spares blocking programs 50 ms."""

    def __init__(self, url: str | None, token: str | None, retries: int) -> None:
        from asyncio import sleep

        from .http.remote import AsyncHttp

        super().__init__(url, token, retries)
        with self._translate_errors():
            self.http, self._sleep = AsyncHttp(self.url, self.is_local), sleep

    async def call(self, call: Call[T]) -> T:
        async with self._send(call.request, read=True) as (status, parts):
            return call.parse(RawReply(status, b"".join([part async for part in parts])))

    async def stream(self, stream: Stream[T]) -> AsyncGenerator[T, None]:
        while True:
            async with self._send(stream.request) as (_, parts):
                try:
                    with self._translate_errors():
                        async for data in parts:
                            for item in stream.feed(data):
                                yield item
                    for item in stream.feed(b""):
                        yield item
                    return
                except (ConnectionFailedError, UnavailableError) as error:
                    if stream.refetch_error:
                        with suppress(ConnectionFailedError):
                            async with self._send(stream.request, attempt=self.retries):
                                pass
                    stream = self._resume(stream, error)
            await self._sleep(RESUME_DELAY)

    @asynccontextmanager
    async def _send(
        self, request: Request, read: bool = False, attempt: int = 0
    ) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        while True:
            async with AsyncExitStack() as stack:
                try:
                    with self._translate_errors():
                        sending = self.http.send(self._build(request))
                        status, retry_after, parts = await stack.enter_async_context(sending)
                        if not 200 <= status < 300:
                            raise self.parse_error(
                                status, b"".join([part async for part in parts]), retry_after
                            )
                        body = _iterate([part async for part in parts]) if read else parts
                except SandboxdError as error:
                    delay = self._retry_delay(request, error, attempt)
                else:
                    yield status, body
                    return
            await self._sleep(delay)
            attempt += 1


async def _iterate(parts: list[bytes]) -> AsyncIterator[bytes]:
    for part in parts:
        yield part


def _query_value(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value
