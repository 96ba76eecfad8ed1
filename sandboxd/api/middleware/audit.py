"""Building a request's entry for the audit trail."""

from contextlib import suppress

from starlette.requests import HTTPConnection
from starlette.types import Scope

from ...access import AuditTrail
from ...db.tables import now
from ...errors import InvalidRequestError
from ...models import Grant, check_name
from .permissions import MatchedRoute, Rule

MAX_DETAIL = 256


class AuditRecord:
    """A request's entry. Routes add ids, paths and names of settings, but no values, which may be secret."""

    def __init__(self, trail: AuditTrail, scope: Scope, grant: Grant, route: MatchedRoute) -> None:
        self._trail, self._scope, self._grant, self._action = trail, scope, grant, route.action
        self._at, self._closed = now(), False
        self.sandbox = route.sandbox
        self.routine = route.rule is Rule.USES
        self.details = route.other_values | ({"snapshot": route.snapshot} if route.snapshot else {})

    def close(self, status: int) -> None:
        """Queue the entry, the first time that this is called. A GET is audited only if it was forbidden."""
        first, self._closed = not self._closed, True
        if not first or (self._scope.get("method") == "GET" and status != 403):
            return
        refused = 400 <= status < 500 and status != 401  # a call whose token ended may have taken effect
        sandbox = None
        with suppress(InvalidRequestError):
            sandbox = self.sandbox and check_name(self.sandbox)
        # A refused call may hold a secret by mistake, such as a token's value in place of its name.
        details = {} if refused else {key: text[:MAX_DETAIL] for key, text in self.details.items()}
        self._trail.add(
            {
                "at": self._at,
                "token": self._grant.name,
                "token_id": self._grant.id,
                "address": (self._scope.get("client") or [None])[0],
                "action": self._action,
                "sandbox": sandbox,
                "details": details,
                "status": status,
                "routine": self.routine or refused,
            }
        )


def audit(request: HTTPConnection, **details: str | None) -> AuditRecord:
    """Add the details that are not empty to the request's audit record, and return the record."""
    record: AuditRecord = request.scope["state"]["audit"]
    record.details |= {key: text for key, text in details.items() if text}
    return record
