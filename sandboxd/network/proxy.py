"""Serves a sandbox's redirected connections, and HTTP, CONNECT and SOCKS5 on the proxy's port."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import h11
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from ..models.destinations import host_name, split_port
from .dialer import Unreachable
from .http_relay import Misdirected, Upstream, forwarded_headers, refuse, relay
from .outbound import Outbound
from .policy import Destination, Refused
from .streams import IO_ERRORS, Http, join

URL = re.compile(rb"(?i)http://(?:[^/?#]*@)?([^/?#]*)([^#]*)")
TLS_HANDSHAKE = 0x16
SOCKS_CONNECT, SOCKS_IPV4, SOCKS_DOMAIN = 1, 1, 3
SOCKS_CODES = {Refused: 2, Unreachable: 4, Misdirected: 7}


async def serve_redirected(outbound: Outbound, stream: ByteStream, destination: Destination) -> None:
    """Serve a connection that a program made directly to its destination. Raises Refused or Unreachable.

    Plain HTTP is forwarded request by request in two cases: where TLS would be intercepted for a secret, and
    where an upstream proxy is used, since most refuse CONNECT to port 80.
    """
    is_plain = destination.port == 80 and outbound.may_use_proxy(destination)
    if outbound.secrets_for(destination):
        first = await stream.receive()
        is_plain, stream = first[0] != TLS_HANDSHAKE, _prepend(first, stream)
    if is_plain:
        await relay(Http(h11.SERVER, stream), None, lambda _: destination, partial(_connect_plain, outbound))
    else:
        await _tunnel(outbound, stream, destination, None)


async def serve(outbound: Outbound, stream: ByteStream) -> None:
    """Serve one connection to the proxy's port, detecting its protocol from the first byte."""
    if (first := await stream.receive())[:1] == b"\x05":
        await _socks(outbound, _prepend(first, stream))
    else:
        await _http(outbound, Http(h11.SERVER, stream, first))


@asynccontextmanager
async def _connect_plain(outbound: Outbound, destination: Destination) -> AsyncIterator[Upstream]:
    """Connect for plain HTTP requests, which get the form that a server or the upstream proxy expects."""
    async with outbound.connect(destination, plain_http=True) as (stream, via_proxy):

        def rewrite(request: h11.Request) -> h11.Request:
            added, target = [], request.target
            if target[:1] != b"/":
                host, path = _split_url(request)
                added, target = [(b"Host", host)], path if path[:1] == b"/" else b"/" + path
            if via_proxy:
                origin = f"http://{outbound.dialer.apply_hosts(destination)}".removesuffix(":80")
                target = origin.encode() + target
                added += outbound.dialer.proxy_headers
            return h11.Request(
                method=request.method, target=target, headers=forwarded_headers(request, added)
            )

        yield Upstream(stream, rewrite)


async def _http(outbound: Outbound, client: Http) -> None:
    """Serve a client of the HTTP proxy: forward plain requests, or open a tunnel for CONNECT."""

    async def accept() -> None:
        await client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))

    try:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            return None
        if request.method != b"CONNECT":
            return await relay(client, request, _destination_of, partial(_connect_plain, outbound))
        await client.receive()  # the end of the CONNECT request
        destination = _destination(request.target, 443)
        await _tunnel(outbound, _prepend(client.state.trailing_data[0], client.stream), destination, accept)
    except (h11.RemoteProtocolError, Misdirected) as error:
        if client.state.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise
        await client.refuse(400, f"This is a proxy for HTTP and SOCKS5: {error!s:.200}.")
    except (Refused, Unreachable) as error:
        await refuse(client, destination, error)


async def _socks(outbound: Outbound, stream: BufferedByteStream) -> None:
    """Serve a SOCKS5 client (RFC 1928), with no authentication and only the command CONNECT."""

    async def reply(code: int = 0) -> None:
        await stream.send(bytes([5, code, 0, 1]) + bytes(6))

    read = stream.receive_exactly
    await read((await read(2))[1])  # skip the authentication methods that the client offers
    await stream.send(b"\x05\x00")  # version 5, no authentication
    _, command, _, address_type = await read(4)
    if address_type == SOCKS_DOMAIN:
        host = await read((await read(1))[0])
    else:
        family, size = (socket.AF_INET, 4) if address_type == SOCKS_IPV4 else (socket.AF_INET6, 16)
        host = socket.inet_ntop(family, await read(size)).encode()
    port = int.from_bytes(await read(2))
    try:
        if command != SOCKS_CONNECT:
            raise Misdirected("only TCP connections are carried")
        await _tunnel(outbound, stream, _destination(b"[%b]:%d" % (host, port), port), reply)
    except (Refused, Unreachable, Misdirected) as error:
        await reply(SOCKS_CODES[type(error)])


async def _tunnel(
    outbound: Outbound,
    client: ByteStream,
    destination: Destination,
    accept: Callable[[], Awaitable[None]] | None,
) -> None:
    """Connect to the destination, tell the client with `accept`, and carry the traffic.

    If the destination has a secret, the client's TLS ends here, so that each request can get its header.
    Otherwise the bytes are copied unread.
    """
    async with AsyncExitStack() as stack:
        server, _ = await stack.enter_async_context(outbound.connect(destination))
        if accept:
            await accept()
        if not outbound.secrets_for(destination):
            return await join(client, server)
        unused = [server]

        @asynccontextmanager
        async def connect(_: Destination) -> AsyncIterator[Upstream]:
            if not unused:
                await stack.aclose()
                unused.append((await stack.enter_async_context(outbound.connect(destination)))[0])
            with outbound.report_failure(destination):
                stream = await outbound.dialer.start_tls(unused.pop(), destination.host)
            yield Upstream(stream, lambda request: _with_secrets(outbound, destination, request))

        context = outbound.authority.context(destination.host)
        inner = await TLSStream.wrap(client, server_side=True, ssl_context=context, standard_compatible=False)
        await relay(Http(h11.SERVER, inner), None, lambda request: destination, connect)
    with suppress(*IO_ERRORS):  # some clients treat a close without TLS shutdown as an attack
        await asyncio.wait_for(inner.unwrap(), 1)
    return None


def _with_secrets(outbound: Outbound, destination: Destination, request: h11.Request) -> h11.Request:
    """Add the secrets' headers to a request, unless that could reveal them to the sandbox.

    A request for another Host is refused. A server with many sites routes by Host, and one of those sites
    could belong to the sandbox's user.
    """
    host = dict(request.headers).get(b"host", b"")
    if request.target[:1] != b"/" or _destination(host, destination.port).host != destination.host:
        raise Misdirected(f"This connection has a secret, so it takes requests only for {destination.host}")
    if request.method.upper() in (b"TRACE", b"TRACK"):
        raise Misdirected("That method would send the secret back")
    headers = forwarded_headers(request, outbound.headers_for(destination))
    return h11.Request(method=request.method, target=request.target, headers=headers)


def _prepend(first: bytes, stream: ByteStream) -> BufferedByteStream:
    """Return a stream that yields the already read bytes `first`, and then the rest of `stream`."""
    buffered = BufferedByteStream(stream)
    buffered.feed_data(first)
    return buffered


def _split_url(request: h11.Request) -> tuple[bytes, bytes]:
    """Split a request's absolute URL into its host with any port, and its path with any query."""
    if not (match := URL.match(request.target)):
        raise Misdirected("A proxy needs an absolute http:// URL, or CONNECT for anything else")
    return match[1], match[2]


def _destination_of(request: h11.Request) -> Destination:
    return _destination(_split_url(request)[0], 80)


def _destination(authority: bytes, default_port: int) -> Destination:
    try:
        host, port = split_port(authority.decode())
        return Destination(host_name(host), port or default_port)
    except ValueError as error:
        raise Misdirected(str(error)) from error
