"""Opens one sandbox's outgoing connections, under its network policy and with its secrets."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any, NamedTuple

from anyio.abc import ByteStream

from ..errors import SandboxdError
from ..guest.protocol.layout import PROXY, REDIRECTED_TCP
from ..link import LinkLost
from ..models import Network, Secret
from .dialer import Unreachable
from .gateway import Gateway
from .http_relay import Headers, explain
from .policy import Destination, Policy, Refused, Target
from .routing import dial_allowed

MAX_LOOKUPS = 4  # at once per sandbox, since all sandboxes share the threads and a lookup can be slow


class _OpenConnection(NamedTuple):
    task: asyncio.Task[Any]
    destination: Destination
    target: Target | None
    opaque: bool
    """Whether this is a tunnel whose traffic the proxy does not read, and so cannot add a header to."""


class Outbound:
    """Holds one sandbox's policy, secrets and open connections. Nothing is allowed until `update`."""

    def __init__(self, gateway: Gateway, sandbox_id: str) -> None:
        self.dialer, self.authority = gateway.dialer, gateway.authority
        self.on_notice: Callable[[str], None] = lambda text: None
        self._gateway, self._sandbox_id = gateway, sandbox_id
        self._policy = Policy(Network(mode="none"), ())
        self._secrets: dict[str, tuple[Secret, str | None]] = {}
        self._open: dict[object, _OpenConnection] = {}
        self._peer_ids: Mapping[str, str] = {}
        self._open_to_peers: dict[object, tuple[asyncio.Task[Any], str, str]] = {}
        self._lookups = asyncio.Semaphore(MAX_LOOKUPS)

    def update(
        self,
        network: Network,
        secrets: Mapping[str, Secret],
        values: Mapping[str, str],
        peer_ids: Mapping[str, str],
    ) -> None:
        """Apply new settings. `values` has the secrets' encrypted values.

        An open connection is cut if it would now be refused, or if it is opaque and now needs a secret.
        """
        self._policy = Policy(network, self._gateway.allowed_private)
        self._peer_ids, keys = peer_ids, self._gateway.keys
        for task, host, peer_id in self._open_to_peers.values():
            if peer_ids.get(host) != peer_id:
                task.cancel()
        self._secrets = {name: (rule, keys.decrypt(rule, values.get(name))) for name, rule in secrets.items()}
        for task, destination, target, opaque in self._open.values():
            with suppress(Refused):
                self._policy.check(destination, target)
                if not (opaque and self.secrets_for(destination)):
                    continue
            task.cancel()

    def close_peer_connections(self) -> None:
        for task, _, _ in self._open_to_peers.values():
            task.cancel()

    def secrets_for(self, destination: Destination) -> list[str]:
        """Return the names of the secrets that apply to a destination. None apply to a peer."""
        if destination.host in self._peer_ids:
            return []
        return [name for name, (rule, _) in self._secrets.items() if rule.destination == destination]

    def headers_for(self, destination: Destination) -> Headers:
        """Return the headers of a destination's secrets. Called per request, so new values apply at once."""
        headers = []
        for name in self.secrets_for(destination):
            rule, value = self._secrets[name]
            if value is None:
                with self.report_failure(destination):
                    raise Unreachable(f"the value of its secret {name!r} is lost. Set it again")
            headers.append((rule.header.encode(), value.encode()))
        return headers

    def note_refused_lookup(self, name: str) -> None:
        self._log(Destination(name, 0), "refused", self._policy.refusal, None, [])

    def may_use_proxy(self, destination: Destination) -> bool:
        """Return whether the connection goes through the upstream proxy, as far as its name tells."""
        return destination.host not in self._peer_ids and self.dialer.uses_proxy(destination, None)

    def connect(
        self, destination: Destination, *, plain_http: bool = False
    ) -> AbstractAsyncContextManager[tuple[ByteStream, bool]]:
        """Open and log a connection, or raise Refused or Unreachable.

        Yields the stream, and whether it goes through the upstream proxy.
        """
        if peer_id := self._peer_ids.get(destination.host):
            return self._connect_peer(destination, peer_id)
        return self._connect_outside(destination, plain_http)

    @asynccontextmanager
    async def _connect_peer(
        self, destination: Destination, peer_id: str
    ) -> AsyncIterator[tuple[ByteStream, bool]]:
        task, key = asyncio.current_task(), object()
        assert task
        self._open_to_peers[key] = task, destination.host, peer_id
        async with AsyncExitStack() as stack:
            stack.callback(self._open_to_peers.pop, key)
            with self.report_failure(destination):
                if destination.port in (
                    PROXY[1],
                    REDIRECTED_TCP[1],
                ):  # which have the peer's policy and secrets
                    raise Refused("that port is the peer's own way out")
                try:
                    stream = await stack.enter_async_context(
                        self._gateway.connect_peer(peer_id, destination.port)
                    )
                except (SandboxdError, LinkLost) as error:
                    raise Unreachable(f"the peer did not take it. {error}".removesuffix(".")) from error
            self._log(destination, "allowed", f"`network.peers` has {destination.host}", None, [])
            yield stream, False

    @asynccontextmanager
    async def _connect_outside(
        self, destination: Destination, plain_http: bool
    ) -> AsyncIterator[tuple[ByteStream, bool]]:
        with self.report_failure(destination):
            stream, target = await dial_allowed(
                self.dialer, self._policy, destination, plain_http=plain_http, lookups=self._lookups
            )
        async with stream:
            with self.report_failure(destination):
                rule = self._policy.check(destination, target)  # the policy may have changed meanwhile
            secrets = [] if plain_http else self.secrets_for(destination)
            task, key = asyncio.current_task(), object()
            assert task
            self._log(destination, "allowed", rule, target, secrets)
            self._open[key] = _OpenConnection(task, destination, target, opaque=not (plain_http or secrets))
            try:
                yield stream, self.dialer.uses_proxy(destination, target)
            finally:
                del self._open[key]

    @contextmanager
    def report_failure(self, destination: Destination) -> Iterator[None]:
        """Log a refused or failed connection, and notify the running commands: programs often hide it."""
        try:
            yield
        except (Refused, Unreachable) as error:
            outcome = "refused" if isinstance(error, Refused) else "failed"
            self._log(destination, outcome, str(error), None, [])
            self.on_notice(f"A connection to {explain(destination, error)}")
            raise

    def _log(
        self, destination: Destination, outcome: str, reason: str, target: Target | None, secrets: list[str]
    ) -> None:
        address = str(target.address) if target else None
        entry = {"address": address, "outcome": outcome, "reason": reason, "secrets": secrets}
        self._gateway.log.add(self._sandbox_id, **entry, **destination._asdict())
