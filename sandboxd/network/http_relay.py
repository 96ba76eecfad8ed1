"""Forwards a client's HTTP requests one at a time, reusing the connection to the server when possible."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import NamedTuple

import h11
from anyio import EndOfStream
from anyio.abc import ByteStream

from ..tasks import cancel_and_wait
from .dialer import Unreachable
from .policy import Destination, Refused
from .streams import IO_ERRORS, Http, join

ABANDONED_AFTER = 60  # seconds to wait for a response once the client has closed its side

Headers = list[tuple[bytes, bytes]]


class Upstream(NamedTuple):
    """A connection to a server, and the function that rewrites each request for it."""

    stream: ByteStream
    rewrite: Callable[[h11.Request], h11.Request]


class Misdirected(Exception):
    """A request cannot be forwarded as it is. The message says why."""


async def relay(
    client: Http,
    first: h11.Request | None,
    destination_of: Callable[[h11.Request], Destination],
    connect: Callable[[Destination], AbstractAsyncContextManager[Upstream]],
) -> None:
    """Forward requests from `client`, starting with `first` if that was already read, until it is done.

    `connect` is called when a request has another destination than the last, or the server has hung up.
    """
    async with AsyncExitStack() as stack:
        server, connected_to = None, None
        request: object = first or await client.receive()
        while isinstance(request, h11.Request):
            try:
                if (destination := destination_of(request)) != connected_to or not server:
                    await stack.aclose()
                    upstream = await stack.enter_async_context(connect(destination))
                    server, connected_to = Http(h11.CLIENT, upstream.stream), destination
                await _exchange(client, server, upstream.rewrite(request))
            except Misdirected as error:
                return await client.refuse(400, f"{error}.")
            except (Refused, Unreachable) as error:
                return await refuse(client, destination, error)
            if client.state.our_state is h11.SWITCHED_PROTOCOL:
                return await _switch_protocols(client, server.stream, server.state.trailing_data[0])
            if not client.reuse():
                return None
            request, usable = await _next_request(client, server if server.reuse() else None)
            server = server if usable else None
    return None


async def refuse(client: Http, destination: Destination, error: Refused | Unreachable) -> None:
    """Answer with 403 if the policy refused the connection, or with 502 if it failed."""
    await client.refuse(403 if isinstance(error, Refused) else 502, explain(destination, error))


def explain(destination: Destination, error: Refused | Unreachable) -> str:
    return f"{destination} was {'refused' if isinstance(error, Refused) else 'not reached'}: {error}."


async def _switch_protocols(client: Http, server: ByteStream, early: bytes = b"") -> None:
    """After a protocol upgrade, pass on the bytes that were already read, then copy in both directions."""
    for stream, data in ((client.stream, early), (server, client.state.trailing_data[0])):
        if data:
            await stream.send(data)
    await join(client.stream, server)


def forwarded_headers(request: h11.Request, replacing: Headers) -> Headers:
    """Return the headers to forward, with `replacing` in place of any that have the same names.

    Headers that are meant for a proxy are dropped. So is Content-Length beside Transfer-Encoding, which would
    give the body two lengths.
    """
    dropped = {name.lower() for name, _ in replacing} | {b"proxy-authorization", b"proxy-connection"}
    if any(name == b"transfer-encoding" for name, _ in request.headers):
        dropped.add(b"content-length")
    return replacing + [pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]


async def _exchange(client: Http, server: Http, request: h11.Request) -> None:
    """Forward one request and its response, streaming both bodies at the same time."""

    async def upload() -> None:
        async for event in _message(client):
            try:
                await server.send(event)
            except IO_ERRORS:
                return  # the server may have answered before reading the whole request
        try:
            client.state.receive_data(await client.stream.receive())
        except EndOfStream:  # the client has left, or has only closed its sending side
            await asyncio.sleep(ABANDONED_AFTER)
            raise

    async def download() -> None:
        try:
            async for event in _message(server):
                await client.send(_for_client(event))
        except IO_ERRORS as error:
            if client.state.our_state is not h11.SEND_RESPONSE:
                raise
            raise Unreachable("it gave no answer in HTTP/1.1") from error

    with suppress(*IO_ERRORS):
        await server.send(request)
    uploading, downloading = asyncio.create_task(upload()), asyncio.create_task(download())
    try:
        await asyncio.wait([uploading, downloading], return_when=asyncio.FIRST_COMPLETED)
        if uploading.done():
            uploading.result()
        await downloading
    finally:
        await cancel_and_wait(uploading, downloading)


async def _message(source: Http) -> AsyncIterator[object]:
    """Yield the events of one HTTP message, up to its end."""
    while True:
        event = await source.receive()
        if event is h11.PAUSED:
            return
        if isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        yield event
        if isinstance(event, h11.EndOfMessage):
            return


def _for_client(event: object) -> object:
    """Make a response say HTTP/1.1, whichever version the server used."""
    if isinstance(event, h11.Response | h11.InformationalResponse):
        return type(event)(status_code=event.status_code, headers=event.headers, reason=event.reason)
    return event


async def _next_request(client: Http, server: Http | None) -> tuple[object, bool]:
    """Wait for the client's next request. Return it, and whether the server's connection is still usable.

    Most servers close an idle connection within seconds, and the client cannot see that.
    """
    if not server:
        return await client.receive(), False
    hung_up = asyncio.create_task(server.stream.receive())
    try:
        return await client.receive(), not hung_up.done()
    finally:
        await cancel_and_wait(hung_up)
