"""Resolves names and opens outgoing connections, as the operator's SANDBOXD_EGRESS_* settings say."""

import asyncio
import base64
import socket
import ssl
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream
from cryptography import x509

from ..config import Config
from ..errors import InvalidRequestError
from ..models.destinations import Address, join_port
from ..threads import Threads
from .addresses import restricted_kind, unmap_ipv4
from .authority import PEM
from .policy import Destination, Target
from .streams import IO_ERRORS, Http

CONNECT_SECONDS = 10


class Unreachable(Exception):
    """A destination could not be reached. The message says why."""


class Dialer:
    """Makes the connections of all sandboxes, directly or through an upstream proxy. It checks no policy."""

    def __init__(self, config: Config) -> None:
        self.certificates = _read_certificates(config.egress_ca_file) if config.egress_ca_file else ""
        self._hosts, self._no_proxy = config.egress_hosts, config.egress_no_proxy
        self._proxy = urlsplit(config.egress_proxy) if config.egress_proxy else None
        self._threads = Threads("resolver", 32)
        self.proxy_headers = []
        if self._proxy and self._proxy.username:
            login = unquote(f"{self._proxy.username}:{self._proxy.password or ''}").encode()
            self.proxy_headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))]

    async def resolve(self, destination: Destination) -> list[Target]:
        """Look up a destination's addresses. IPv4 comes first, since broken IPv6 routes are common."""
        host, port = self.apply_hosts(destination)
        with suppress(ValueError):  # an address needs no lookup, and so no thread
            address = unmap_ipv4(ip_address(host))
            return [Target(address, port, _is_this_machine(address))]
        try:
            entries = await self._threads(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise Unreachable(f"its name was not found ({getattr(error, 'strerror', error)})") from error
        addresses = dict.fromkeys(unmap_ipv4(ip_address(entry[4][0])) for entry in entries)
        ordered = sorted(addresses, key=lambda address: address.version)
        return [Target(address, port, _is_this_machine(address)) for address in ordered]

    def apply_hosts(self, destination: Destination) -> Destination:
        """Apply SANDBOXD_EGRESS_HOSTS, which can map a name to another host and port."""
        host, port = self._hosts.get(destination.host, (destination.host, None))
        return Destination(host, port or destination.port)

    def uses_proxy(self, destination: Destination, target: Target | None) -> bool:
        """Return whether the connection goes through the upstream proxy."""
        return bool(self._proxy) and not any(
            rule.matches_name(*destination) or (target and rule.matches_address(target.address, target.port))
            for rule in self._no_proxy
        )

    async def dial(self, target: Target) -> ByteStream:
        return await _connect(str(target.address), target.port, "it")

    async def dial_proxy(self, tunnel_to: Destination | None) -> ByteStream:
        """Connect to the upstream proxy. With `tunnel_to`, also ask it for a CONNECT tunnel there."""
        assert self._proxy and self._proxy.hostname
        stream = await _connect(self._proxy.hostname, self._proxy.port or 80, "the upstream proxy")
        try:
            if tunnel_to:
                await asyncio.wait_for(self._open_tunnel(stream, str(tunnel_to)), 3 * CONNECT_SECONDS)
        except BaseException as error:
            await stream.aclose()
            if isinstance(error, IO_ERRORS):
                raise Unreachable("the upstream proxy gave no answer") from error
            raise
        return stream

    async def start_tls(self, stream: ByteStream, host: str) -> ByteStream:
        """Start TLS as a client on `stream`, and verify the server's certificate for `host`."""
        try:
            async with asyncio.timeout(3 * CONNECT_SECONDS):
                tls = self._tls_context
                return await TLSStream.wrap(stream, hostname=host, ssl_context=tls, standard_compatible=False)
        except ssl.SSLCertVerificationError as error:
            advice = "An operator can add its authority with SANDBOXD_EGRESS_CA_FILE"
            raise Unreachable(f"its certificate is not trusted ({error.verify_message}). {advice}") from error
        except IO_ERRORS as error:
            raise Unreachable("it did not complete a TLS handshake") from error

    async def _open_tunnel(self, stream: ByteStream, to: str) -> None:
        proxy = Http(h11.CLIENT, stream)
        headers = [(b"Host", to.encode()), *self.proxy_headers]
        await proxy.send(h11.Request(method="CONNECT", target=to, headers=headers))
        await proxy.send(h11.EndOfMessage())
        while (response := proxy.state.next_event()) is h11.NEED_DATA:
            proxy.state.receive_data(await stream.receive(1))  # bytewise: what follows belongs to the tunnel
        if (status := getattr(response, "status_code", 0)) // 100 != 2:
            raise Unreachable(f"the upstream proxy answered {status}")

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self.certificates:
            context.load_verify_locations(cadata=self.certificates)
        return context


async def _connect(host: str, port: int, peer: str) -> ByteStream:
    """Open a TCP connection. `peer` is what the error message calls the other end."""
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await anyio.connect_tcp(host, port)
    except OSError as error:
        cause = error.__cause__ or error
        why = "in time" if isinstance(error, TimeoutError) else f"({type(cause).__name__})"
        raise Unreachable(f"{peer} did not accept a connection at {join_port(host, port)} {why}") from error


def _is_this_machine(address: Address) -> bool:
    """Return whether a public address belongs to this machine, which sandboxes must not reach.

    Connecting a UDP socket only looks up the route, and sends nothing.
    """
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    if not restricted_kind(address):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            return ip_address(probe.getsockname()[0]) == address
    return False


def _read_certificates(path: Path) -> str:
    """Return only the certificates in a PEM file, so that a private key in it reaches no sandbox."""
    try:
        certificates = x509.load_pem_x509_certificates(path.expanduser().read_bytes())
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "it has no certificate in PEM form")
        raise InvalidRequestError("invalid_config", f"SANDBOXD_EGRESS_CA_FILE is {path}: {cause}.") from error
    return "".join(certificate.public_bytes(PEM).decode() for certificate in certificates)
