"""Building a request's entry for the audit trail."""

from contextlib import suppress

from starlette.types import Scope

from ...access import AuditTrail
from ...db.tables import now
from ...errors import InvalidRequestError
from ...models import check_name
from ...service import Caller
from .permissions import MatchedRoute, Rule

MAX_DETAIL = 256


class AuditRecord:
    """A request's entry. It starts with the values in the path, and the service adds more on the `Caller`."""

    def __init__(self, trail: AuditTrail, scope: Scope, caller: Caller, route: MatchedRoute) -> None:
        self._trail, self._scope, self._caller, self._route = trail, scope, caller, route
        self._at, self._closed = now(), False
        caller.audit(**route.other_values, snapshot=route.snapshot)

    def close(self, status: int) -> None:
        """Queue the entry, the first time that this is called. A GET is audited only if it was forbidden."""
        first, self._closed = not self._closed, True
        if not first or (self._scope.get("method") == "GET" and status != 403):
            return
        refused = 400 <= status < 500 and status != 401  # a call whose token ended may have taken effect
        caller, sandbox = self._caller, None
        with suppress(InvalidRequestError):
            sandbox = check_name(caller.audit_sandbox or self._route.sandbox or "")
        # A refused call may hold a secret by mistake, such as a token's value in place of its name.
        details = {} if refused else {key: text[:MAX_DETAIL] for key, text in caller.audit_details.items()}
        self._trail.add(
            {
                "at": self._at,
                "token": caller.grant.name,
                "token_id": caller.grant.id,
                "address": (self._scope.get("client") or [None])[0],
                "action": self._route.action,
                "sandbox": sandbox,
                "details": details,
                "status": status,
                "routine": refused or caller.audit_as_routine or self._route.rule is Rule.USES,
            }
        )
