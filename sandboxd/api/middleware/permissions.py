"""Which tokens may call a route. Each route declares that with one of these decorators, below the router's.

The service layer checks every call itself. These rules refuse a request earlier, before its body is read.
Only the operator may call a route that has no rule, or whose path names no sandbox or snapshot for its rule.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute, compile_path
from starlette.types import Scope

from ...models import check_name
from ...service import Caller

F = TypeVar("F", bound=Callable[..., object])

WEBSOCKET = "WEBSOCKET"


class Rule(Enum):
    READS = auto()
    """Any token that covers the sandbox or snapshot in the path. A read-only token must wake nothing."""
    USES = auto()
    """Work inside the sandbox in the path. It is refused to read-only tokens, and audited as routine."""
    CHANGES = auto()
    """A change to the sandbox or snapshot in the path. It is refused to read-only tokens."""
    FILTERS = auto()
    """Any token. The service leaves out what the token does not cover."""
    ADMINISTERS = auto()
    """Only the operator."""

    def __call__(self, endpoint: F) -> F:
        _declared[endpoint] = self
        return endpoint


_declared: dict[object, Rule] = {}
reads = Rule.READS
uses = Rule.USES
changes = Rule.CHANGES
filters = Rule.FILTERS
administers = Rule.ADMINISTERS


def rule_of(endpoint: object) -> Rule | None:
    return _declared.get(endpoint)


class MatchedRoute(NamedTuple):
    """A request's route, with the values from its path."""

    action: str
    rule: Rule | None
    sandbox: str | None
    snapshot: str | None
    other_values: dict[str, str]


class RouteTable:
    """Finds a request's route before the router does, so that no kind of route can go unchecked."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self.routes = [
            (route.methods or {WEBSOCKET}, compile_path(route.path)[0], route)
            for route in iter_route_contexts(routes)
            if route.path
        ]

    def find(self, scope: Scope) -> MatchedRoute | None:
        method, path = scope.get("method", WEBSOCKET), scope["path"]
        for methods, pattern, route in self.routes:
            if method in methods and (match := pattern.match(path)):
                values, template = match.groupdict(), route.path or ""
                sandbox = values.pop("name") if template.startswith("/v1/sandboxes/{name}") else None
                snapshot = values.pop("id") if template.startswith("/v1/snapshots/{id}") else None
                rule = rule_of(route.endpoint)
                return MatchedRoute(route.name or template, rule, sandbox, snapshot, values)
        return None


async def authorize(caller: Caller, route: MatchedRoute) -> None:
    """Raise unless the caller's token satisfies the route's rule."""
    if route.rule is Rule.FILTERS:
        return
    if route.rule in (None, Rule.ADMINISTERS) or not (route.sandbox or route.snapshot):
        caller.authorize_operator()
    if route.sandbox:
        caller.authorize_read(route.sandbox)
    if route.rule is not Rule.READS:
        caller.refuse_read_only()
    if route.snapshot:
        await caller.authorize_snapshot(check_name(route.snapshot, "snapshot id"))
