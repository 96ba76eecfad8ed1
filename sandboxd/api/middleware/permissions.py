"""Which tokens may call a route. Each declares that with one of these decorators, below its own.

A route that declares nothing is the operator's alone. So is one whose rule is about a sandbox or a snapshot
that its path does not name.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute, compile_path
from starlette.types import Scope

from ...db import Database, snapshots
from ...errors import PermissionDeniedError
from ...models import Grant, check_name

F = TypeVar("F", bound=Callable[..., object])

WEBSOCKET = "WEBSOCKET"


class Rule(Enum):
    READS = auto()
    """Any token that reaches the sandbox or snapshot in the path. It must wake nothing for a reading one."""
    USES = auto()
    """Work inside the sandbox in the path: not for a reading token, and routine in the audit trail."""
    CHANGES = auto()
    """A change to the sandbox or snapshot in the path: not for a reading token."""
    FILTERS = auto()
    """Any token. The route itself leaves out what that does not reach."""
    ADMINISTERS = auto()
    """Only the operator."""

    def __call__(self, endpoint: F) -> F:
        _declared[endpoint] = self
        return endpoint


_declared: dict[object, Rule] = {}
reads, uses, changes, filters, administers = Rule


def rule_of(endpoint: object) -> Rule | None:
    return _declared.get(endpoint)


class Call(NamedTuple):
    """A request, as the route table sees it."""

    action: str
    rule: Rule | None
    sandbox: str | None
    snapshot: str | None
    others: dict[str, str]
    """The path's other parameters."""


class RouteTable:
    """Finds a request's route before the router does, so that no kind of route can go unchecked."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self.routes = [
            (route.methods or {WEBSOCKET}, compile_path(route.path)[0], route)
            for route in iter_route_contexts(routes)
            if route.path
        ]

    def find(self, scope: Scope) -> Call | None:
        method, path = scope.get("method", WEBSOCKET), scope["path"]
        for methods, pattern, route in self.routes:
            if method in methods and (match := pattern.match(path)):
                given, template = match.groupdict(), route.path or ""
                sandbox = given.pop("name") if template.startswith("/v1/sandboxes/{name}") else None
                snapshot = given.pop("id") if template.startswith("/v1/snapshots/{id}") else None
                return Call(route.name or template, rule_of(route.endpoint), sandbox, snapshot, given)
        return None


async def authorize(db: Database, grant: Grant, call: Call) -> None:
    """For any token but the operator's."""
    if call.rule is Rule.FILTERS:
        return
    if call.rule in (None, Rule.ADMINISTERS) or not (call.sandbox or call.snapshot):
        detail = f"This call needs the daemon's own token, and {grant.name!r} is another."
        raise PermissionDeniedError("operator_only", detail)
    if call.sandbox:
        check_covered(grant, call.sandbox)
    if call.rule is not Rule.READS:
        check_not_read_only(grant)
    if call.snapshot:
        await check_reached(db, grant, check_name(call.snapshot, "snapshot id"))


def check_covered(grant: Grant, name: str) -> None:
    """The answer is the same whether there is such a sandbox or not."""
    if not grant.covers(name):
        detail = f"The token {grant.name!r} is for {', '.join(grant.sandboxes)}, and not for {name[:200]!r}."
        raise PermissionDeniedError("sandbox_not_allowed", detail)


def check_not_read_only(grant: Grant) -> None:
    if grant.read_only:
        raise PermissionDeniedError(
            "read_only_token",
            f"The token {grant.name!r} only reads, and this call could change or wake a sandbox. "
            "It can read files in snapshots.",
        )


async def check_reached(db: Database, grant: Grant, snapshot_id: str) -> None:
    """To a token, a snapshot that it does not reach does not exist."""
    if "*" not in grant.sandboxes:
        await db(snapshots.get, snapshot_id, grant.sandboxes)
