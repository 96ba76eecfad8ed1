"""Decides whether a sandbox may connect to a destination. Nothing here uses the network."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypedDict

from ..models import Network, Secret
from ..models.destinations import Address, Rule, join_port
from .addresses import restricted_kind, unmap_ipv4


class Destination(NamedTuple):
    """The host and port that a program asked to connect to."""

    host: str
    port: int

    def __str__(self) -> str:
        return join_port(self.host, self.port)


class Target(NamedTuple):
    """An address and port that a destination resolved to, and that would be dialled."""

    address: Address
    port: int
    is_this_machine: bool = False
    """Whether the address belongs to the daemon's own machine."""


class Refused(Exception):
    """The policy does not allow a connection. The message names the rule."""


class Policy:
    """A sandbox's `network` setting, together with the private destinations that the operator allows."""

    def __init__(self, network: Network, allowed_private: Sequence[Rule]) -> None:
        self._mode = network.mode
        self._allow = [Rule.parse(text) for text in network.allow]
        self._allowed_private = allowed_private
        self.refusal = f"`network.mode` is `{network.mode}`"
        """The reason that is given when the sandbox's own setting refuses a destination."""
        if network.mode == "allowlist":
            self.refusal += ", and no rule in `network.allow` matches it"

    def check_before_lookup(self, destination: Destination) -> None:
        """Raise Refused if no rule could allow the destination, whatever its name resolves to.

        This runs before the DNS lookup, because a lookup can carry data out too.
        """
        if not any(rule.network and rule.port in (None, destination.port) for rule in self._allow):
            self.check(destination, None)

    def check(self, destination: Destination, target: Target | None) -> str:
        """Describe the rule that allows a connection, or raise Refused. With no target, go by the name."""
        rule = self._sandbox_rule(destination, target)
        if not target:
            return rule
        address = unmap_ipv4(target.address)
        if not (kind := restricted_kind(address) or ("daemon's own" if target.is_this_machine else None)):
            return rule
        for exception in self._allowed_private:
            if exception.matches_name(*destination) or exception.matches_address(address, target.port):
                return f"{rule}, and SANDBOXD_EGRESS_ALLOW_PRIVATE has {exception.text}"
        article = "the" if kind == "daemon's own" else "a"
        problem = f"{address} is {article} {kind} address"
        raise Refused(f"{problem}, and the daemon's setting SANDBOXD_EGRESS_ALLOW_PRIVATE does not list it")

    def _sandbox_rule(self, destination: Destination, target: Target | None) -> str:
        """Check the sandbox's own setting: describe the rule that allows the connection, or raise Refused."""
        if self._mode == "public":
            return "`network.mode` is `public`"
        for rule in self._allow:
            by_address = target and rule.matches_address(unmap_ipv4(target.address), destination.port)
            if by_address or rule.matches_name(*destination):
                return f"`network.allow` has {rule.text}"
        raise Refused(self.refusal)


class LookupRules(TypedDict):
    """What lets a guest refuse a name at its lookup, without asking the daemon."""

    allowed: list[tuple[str, int | None]]
    """The names that could be allowed, as patterns, each with the port that its rule names."""
    refusal: str


def lookup_rules(network: Network, secrets: Mapping[str, Secret]) -> LookupRules:
    policy = Policy(network, ())
    rules = map(Rule.parse, ["*"] if network.mode == "public" else network.allow)
    allowed = [(rule.name or "*", rule.port) for rule in rules]  # any name could lead to an allowed address
    allowed += [(host, None) for host in network.peers]
    for secret in secrets.values():
        with suppress(Refused):
            policy.check_before_lookup(Destination(*secret.destination))
            allowed.append(secret.destination)
    return {"allowed": allowed, "refusal": policy.refusal}
