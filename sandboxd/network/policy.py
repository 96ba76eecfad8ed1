"""Whether a sandbox may connect somewhere. Nothing here touches the network."""

from collections.abc import Sequence
from typing import NamedTuple

from ..models import Network
from ..models.destinations import Address, Rule, join_port
from .addresses import plain, restricted_kind


class Destination(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return join_port(self.host, self.port)


class Target(NamedTuple):
    """What would be dialled for a destination."""

    address: Address
    port: int
    ours: bool = False
    """An address of the daemon's own machine."""


class Refused(Exception):
    """Its text names the rule."""


class Policy:
    def __init__(self, network: Network, private: Sequence[Rule]) -> None:
        self._mode = network.mode
        self._allow = [Rule.parse(text) for text in network.allow]
        self._private = private

    def screen(self, asked: Destination) -> None:
        """Before the name is looked up, since a lookup can carry data out too."""
        if not any(rule.network and rule.port in (None, asked.port) for rule in self._allow):
            self.judge(asked, None)

    def judge(self, asked: Destination, target: Target | None) -> str:
        """The rule that allows it. With no target, only the name is judged."""
        rule = self._sandbox_rule(asked, target)
        if not target:
            return rule
        address = plain(target.address)
        if not (kind := restricted_kind(address) or ("daemon's own" if target.ours else None)):
            return rule
        for listed in self._private:
            if listed.names(*asked) or listed.covers(address, target.port):
                return f"{rule}, and SANDBOXD_EGRESS_ALLOW_PRIVATE has {listed.text}"
        article = "the" if kind == "daemon's own" else "a"
        raise Refused(
            f"{address} is {article} {kind} address, and SANDBOXD_EGRESS_ALLOW_PRIVATE does not list it"
        )

    def _sandbox_rule(self, asked: Destination, target: Target | None) -> str:
        if self._mode == "public":
            return "`network.mode` is `public`"
        if self._mode != "allowlist":
            raise Refused(f"`network.mode` is `{self._mode}`")
        for rule in self._allow:
            if rule.names(*asked) or (target and rule.covers(plain(target.address), asked.port)):
                return f"`network.allow` has {rule.text}"
        raise Refused("`network.mode` is `allowlist`, and no rule in `network.allow` matches it")
