"""One call's entry in the audit trail."""

from contextlib import suppress

from starlette.requests import HTTPConnection
from starlette.types import Scope

from ...access import AuditTrail
from ...db.tables import now
from ...errors import InvalidRequestError
from ...models import Grant, check_name
from .permissions import Call, Rule

MAX_DETAIL = 256


class Record:
    """A route adds to it what the path does not say. Never give it a value: any may be a secret."""

    def __init__(self, trail: AuditTrail, scope: Scope, grant: Grant, call: Call) -> None:
        self._trail, self._scope, self._grant, self._action = trail, scope, grant, call.action
        self._at, self._closed = now(), False
        self.sandbox = call.sandbox
        self.routine = call.rule is Rule.USES
        self.details = call.others | ({"snapshot": call.snapshot} if call.snapshot else {})

    def close(self, status: int) -> None:
        """Only the first status counts. A read is kept only if it was forbidden."""
        first, self._closed = not self._closed, True
        if not first or (self._scope.get("method") == "GET" and status != 403):
            return
        refused = 400 <= status < 500 and status != 401  # one whose token ended may have had its effect
        sandbox = None
        with suppress(InvalidRequestError):
            sandbox = self.sandbox and check_name(self.sandbox)
        # What was refused may be a mistake, such as a token's value in place of its name.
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


def record(request: HTTPConnection, **details: str | None) -> Record:
    """The request's record, with those details added that are not empty."""
    found: Record = request.scope["state"]["record"]
    found.details |= {key: text for key, text in details.items() if text}
    return found
