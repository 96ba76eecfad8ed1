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


def started(request: DeadlineRequest) -> dict[str, object]:
    """Return the columns for a deadline that begins now."""
    return ending_at(Deadline(**dict(request)), now() + timedelta(seconds=request.seconds))


def ending_at(deadline: Deadline, at: datetime) -> dict[str, object]:
    """Return the columns for a deadline that passes at this time. `delete_after` counts only from then."""
    return {"deadline": deadline.model_copy(update={"at": at}).model_dump(mode="json"), "expiry_from": at}


def at_rest(row: SandboxRow) -> dict[str, object]:
    """Return the columns that a pause or a stop changes. From now on the deadline will not delete.

    Whatever brings the sandbox back, such as a visit or a stop that fails, must not cost its files.
    """
    return {"deadline": row.deadline | {"renewed": True}} if row.deadline and row.deadline["at"] else {}


def at_wake(row: SandboxRow, began: datetime) -> dict[str, object]:
    """Return the columns that a wake changes: the deadline begins, or begins again."""
    if not (deadline := deadline_of(row)):
        return {}
    deadline.renewed = deadline.at is not None
    return ending_at(deadline, began + timedelta(seconds=deadline.seconds))
