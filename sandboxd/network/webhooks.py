"""Sending signed requests to a webhook's receiver, as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import time
from contextlib import suppress
from urllib.parse import urlsplit, urlunsplit

import h11

from ..models import Network
from ..models.destinations import host_name
from .dialer import Unreachable
from .gateway import Gateway
from .policy import Destination, Policy
from .routing import check_addresses, dial_allowed
from .streams import IO_ERRORS, Http

TIMEOUT = 30
MAX_REPLY = 64 << 10  # after this much of a reply's body, the connection is closed and not reused


def secret_of(gateway: Gateway, webhook_id: str) -> str:
    return "whsec_" + base64.b64encode(_key(gateway, webhook_id)).decode()


def _key(gateway: Gateway, webhook_id: str) -> bytes:
    return gateway.keys.derive("webhook", webhook_id)


class Receiver:
    """A webhook's address. It is reached as a sandbox in the network mode `public` would reach it."""

    def __init__(self, gateway: Gateway, url: str) -> None:
        self._gateway, self._url = gateway, urlsplit(url)
        self._is_plain = self._url.scheme == "http"
        port = self._url.port or (80 if self._is_plain else 443)
        self._destination = Destination(host_name(self._url.hostname or ""), port)
        self._policy = Policy(Network(mode="public"), gateway.allowed_private)
        self._http: Http | None = None
        self._is_proxy = False

    async def check_address(self) -> None:
        """Raise Refused if the address is forbidden now. Each connection is checked again."""
        with suppress(Unreachable):
            targets = await self._gateway.dialer.resolve(self._destination)
            check_addresses(self._gateway.dialer, self._policy, self._destination, targets)

    async def post(self, webhook_id: str, message_id: str, body: bytes) -> None:
        """Deliver one message, or raise Refused or Unreachable. A redirect counts as a failure."""
        timestamp = str(int(time.time()))
        signed = f"{message_id}.{timestamp}.".encode() + body
        signature = base64.b64encode(hmac.digest(_key(self._gateway, webhook_id), signed, "sha256"))
        headers = {
            "host": self._url.netloc,
            "user-agent": "sandboxd",
            "content-type": "application/json",
            "content-length": str(len(body)),
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{signature.decode()}",
        }
        try:
            async with asyncio.timeout(TIMEOUT):
                status = await self._request(headers, body)
        except TimeoutError:
            raise Unreachable(f"it did not answer within {TIMEOUT} s") from None
        except IO_ERRORS as error:
            raise Unreachable("it closed the connection without a valid answer") from error
        if status // 100 != 2:
            raise Unreachable(f"it answered {status}")

    async def close(self) -> None:
        if http := self._http:
            self._http = None
            with suppress(*IO_ERRORS):
                await http.stream.aclose()

    async def _request(self, headers: dict[str, str], body: bytes) -> int:
        if self._http:
            with suppress(*IO_ERRORS):  # the receiver may have closed the connection since its last answer
                return await self._exchange(self._http, headers, body)
            await self.close()
        dialer, destination = self._gateway.dialer, self._destination
        stream, target = await dial_allowed(dialer, self._policy, destination, plain_http=self._is_plain)
        self._is_proxy = self._is_plain and dialer.uses_proxy(destination, target)
        self._http = Http(h11.CLIENT, stream)
        if not self._is_plain:
            self._http = Http(h11.CLIENT, await dialer.start_tls(stream, destination.host))
        return await self._exchange(self._http, headers, body)

    async def _exchange(self, http: Http, headers: dict[str, str], body: bytes) -> int:
        origin = ("http", self._url.netloc) if self._is_proxy else ("", "")
        target = urlunsplit((*origin, self._url.path or "/", self._url.query, ""))
        lines = [(name.encode(), value.encode()) for name, value in headers.items()]
        lines += self._gateway.dialer.proxy_headers if self._is_proxy else []
        await http.send(h11.Request(method="POST", target=target, headers=lines))
        await http.send(h11.Data(data=body))
        await http.send(h11.EndOfMessage())
        while isinstance(reply := await http.receive(), h11.InformationalResponse):
            pass
        if not isinstance(reply, h11.Response):
            raise ConnectionResetError
        with suppress(*IO_ERRORS):  # the status is all that counts
            async with asyncio.timeout(1):
                size = 0
                while size < MAX_REPLY and isinstance(part := await http.receive(), h11.Data):
                    size += len(part.data)
        if not http.reuse():
            await self.close()
        return reply.status_code
