"""Reading and starting a sandbox's deadline. `background/deadlines.py` acts when it passes."""

from datetime import datetime, timedelta

from ..db.tables import SandboxRow, now
from ..models import Deadline, DeadlineRequest


def deadline_of(row: SandboxRow) -> Deadline | None:
    return Deadline.model_validate(row.deadline) if row.deadline else None


def running_until(row: SandboxRow) -> datetime | None:
    """Return when the deadline of a running sandbox passes."""
    return deadline.at if row.state == "running" and (deadline := deadline_of(row)) else None


def waiting(request: DeadlineRequest) -> dict[str, object]:
    """Return the columns for a deadline that begins at the sandbox's next wake."""
    return {"deadline": Deadline(**dict(request)).model_dump(mode="json")}


def started(request: DeadlineRequest, *, renewed: bool = False) -> dict[str, object]:
    """Return the columns for a deadline that begins now. `delete_after` counts only from its end."""
    at = now() + timedelta(seconds=request.seconds)
    deadline = Deadline(seconds=request.seconds, action=request.action, at=at, renewed=renewed)
    return {"deadline": deadline.model_dump(mode="json"), "expiry_from": at}


def at_rest(row: SandboxRow) -> dict[str, object]:
    """Return the columns that a pause or a stop changes. From now on the deadline will not delete.

    Whatever brings the sandbox back, such as a visit or a stop that fails, must not cost its files.
    """
    return {"deadline": row.deadline | {"renewed": True}} if row.deadline and row.deadline["at"] else {}


def at_wake(row: SandboxRow) -> dict[str, object]:
    """Return the columns that a wake changes: the deadline begins, or begins again."""
    return started(deadline, renewed=deadline.at is not None) if (deadline := deadline_of(row)) else {}
