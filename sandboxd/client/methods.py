"""Decorators that turn one description of an API method into a blocking method and an awaitable one.

A decorated function sends nothing: it returns a Call or a Stream, or yields several Calls. The object's class
runs the description, so the method blocks on a SyncRunner and is awaited on an AsyncRunner. The overloads of
`__get__` tell type checkers the same.
"""

from __future__ import annotations

import functools
import io
import json
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from dataclasses import replace
from typing import IO, Any, Concatenate, Generic, ParamSpec, TypeVar, cast, overload

from .. import models
from ..errors import InvalidRequestError, SandboxdError
from .http import Content
from .transport import AsyncTransport, Call, RawReply, Request, Stream, Transport

P = ParamSpec("P")
T = TypeVar("T")
M = TypeVar("M", bound="models.Reply")

Data = str | Content | IO[bytes]
Steps = Generator[Call[Any], Any, T]
"""A generator that yields Calls. The runner sends back each result, or throws in the error."""


class SyncRunner:
    """Runs the descriptions of API methods, blocking. Each decorator below uses one of its methods."""

    _transport: Transport

    def _call(self, call: Call[T]) -> T:
        return self._transport.call(call)

    def _stream(self, stream: Stream[T]) -> Generator[T, None, None]:
        return self._transport.stream(stream)

    def _result(self, stream: Stream[T]) -> T:
        [result] = self._stream(stream)
        return result

    def _steps(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    result = self._call(call)
                except SandboxdError as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(result)
        except StopIteration as end:
            return cast(T, end.value)

    def _pages(self, call: Call[models.Page[T]] | None) -> Generator[T, None, None]:
        while call:
            page = self._call(call)
            yield from page.items
            call = _next_page(call, page)


class AsyncRunner:
    """Runs the descriptions of API methods under asyncio. It mirrors SyncRunner."""

    _transport: AsyncTransport

    async def _call(self, call: Call[T]) -> T:
        return await self._transport.call(call)

    def _stream(self, stream: Stream[T]) -> AsyncGenerator[T, None]:
        return self._transport.stream(stream)

    async def _result(self, stream: Stream[T]) -> T:
        [result] = [item async for item in self._stream(stream)]
        return result

    async def _steps(self, steps: Steps[T]) -> T:
        try:
            call = next(steps)
            while True:
                try:
                    result = await self._call(call)
                except SandboxdError as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(result)
        except StopIteration as end:
            return cast(T, end.value)

    async def _pages(self, call: Call[models.Page[T]] | None) -> AsyncGenerator[T, None]:
        while call:
            page = await self._call(call)
            for item in page.items:
                yield item
            call = _next_page(call, page)


class _Method:
    """A descriptor that calls `describe`, and passes the result to the object's method named `runner`."""

    def __init__(self, describe: Callable[..., object], runner: str) -> None:
        @functools.wraps(describe)
        def method(owner: object, *args: object, **kwargs: object) -> object:
            return getattr(owner, runner)(describe(owner, *args, **kwargs))

        self._method = method

    def _bind(self, owner: object) -> Any:
        return self._method if owner is None else self._method.__get__(owner)


class _ValueMethod(_Method, Generic[P, T]):
    @overload
    def __get__(self, owner: SyncRunner, kind: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, owner: AsyncRunner, kind: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, owner: object, kind: type) -> Any:
        return self._bind(owner)


class _IteratorMethod(_Method, Generic[P, T]):
    @overload
    def __get__(self, owner: SyncRunner, kind: type) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(self, owner: AsyncRunner, kind: type) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, owner: object, kind: type) -> Any:
        return self._bind(owner)


def call(describe: Callable[Concatenate[Any, P], Call[T]]) -> _ValueMethod[P, T]:
    """Make a method that sends one request, and returns the parsed reply."""
    return _ValueMethod(describe, "_call")


def long_running(describe: Callable[Concatenate[Any, P], Stream[T]]) -> _ValueMethod[P, T]:
    """Make a method that reads a stream to its end, and returns the stream's only item."""
    return _ValueMethod(describe, "_result")


def stepwise(describe: Callable[Concatenate[Any, P], Steps[T]]) -> _ValueMethod[P, T]:
    """Make a method that sends several requests in turn, and returns the generator's result."""
    return _ValueMethod(describe, "_steps")


def streamed(describe: Callable[Concatenate[Any, P], Stream[T]]) -> _IteratorMethod[P, T]:
    """Make a method that iterates over a streamed reply."""
    return _IteratorMethod(describe, "_stream")


def paged(describe: Callable[Concatenate[Any, P], Call[models.Page[T]]]) -> _IteratorMethod[P, T]:
    """Make a method that iterates over the items of all pages of a list."""
    return _IteratorMethod(describe, "_pages")


def parse_as(model: type[M]) -> Callable[[RawReply], M]:
    """Return a parser of a JSON reply into `model`.

    To work with a newer daemon, the parser ignores unknown fields, also inside settings, and passes on
    unknown enum values.
    """
    return lambda response: model.model_validate_json(
        response.content, extra="ignore", context=models.FROM_DAEMON
    )


def page_items(page: type[models.Page[T]]) -> Callable[[RawReply], list[T]]:
    """Return a parser for a list that always fits on one page."""
    return lambda response: parse_as(page)(response).items


def no_content(response: RawReply) -> None:
    """Ignore a reply's body."""


def raw_parts(data: bytes) -> Iterable[bytes]:
    """Pass on the parts of a streamed body unparsed."""
    return [data] if data else []


def json_request(method: str, path: str, body: object, **options: Any) -> Request:
    """Build a request with a JSON body. `options` are other fields of Request."""
    try:
        content = json.dumps(body).encode()
    except TypeError as error:
        raise InvalidRequestError("invalid_request", f"An argument has the wrong type: {error}.") from error
    request = Request(method, path, content=content, **options)
    request.headers["content-type"] = "application/json"
    return request


def as_content(data: Data) -> Content:
    """Convert text, bytes, an open binary file or an iterable of bytes into a request's body."""
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, io.TextIOBase | os.PathLike):
        detail = 'To send a file, open it in binary mode: open(path, "rb").'
        raise InvalidRequestError("invalid_request", detail)
    if isinstance(data, bytearray | memoryview):
        return bytes(data)
    if read := getattr(data, "read1", None) or getattr(data, "read", None):
        return iter(lambda: read(512 << 10) or b"", b"")  # a file iterates by line, which may be huge
    return data


def _next_page(call: Call[models.Page[T]], page: models.Page[T]) -> Call[models.Page[T]] | None:
    if page.next_cursor is None:
        return None
    request = replace(call.request, params=call.request.params | {"cursor": page.next_cursor})
    return replace(call, request=request)
