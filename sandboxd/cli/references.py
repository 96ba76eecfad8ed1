"""The ways to name a snapshot: its id, NAME for a sandbox's head, or NAME:LABEL."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import typer

from ..client import Client, Sandbox, Snapshot
from ..errors import ConflictError, InvalidRequestError, NotFoundError
from ..models import SnapshotInfo, check_name
from .completion import sandbox_names
from .output.format import moment

FORMS = "an id, a sandbox's name for its head, or NAME:LABEL"
CHOICES_SHOWN = 5

Reference = Annotated[
    str, typer.Argument(metavar="SNAPSHOT", help=f"The snapshot: {FORMS}.", autocompletion=sandbox_names)
]


def open_snapshot(reference: str) -> Snapshot:
    client = Client()
    return client.snapshot(resolve(client, reference))


def resolve(client: Client, reference: str, own: Sandbox | None = None) -> str:
    """An id comes first, so that a printed command means one thing for ever. Then a label of `own`."""
    if _is_name(reference):
        with suppress(NotFoundError):
            return client.snapshot(reference).info().id
    if own and reference and (found := _only(own.snapshots(label=reference), reference)):
        return found
    name, _, label = reference.partition(":")
    if _is_name(name) and label:
        if found := _only(client.snapshots(sandbox=name, label=label), reference):
            return found
        detail = f"No snapshot of {name!r} has the label {label!r}. See `sandboxd snapshot list {name}`."
        raise NotFoundError("snapshot_not_found", detail)
    if _is_name(reference) and (found := _head(client, reference)):
        return found
    forms = f"a label of {own.name!r}, {FORMS}" if own else FORMS
    raise NotFoundError("snapshot_not_found", f"There is no snapshot {reference!r}. Give {forms}.")


def _head(client: Client, name: str) -> str | None:
    try:
        head = client.sandbox(name, create=False).info().snapshot
    except NotFoundError:
        if not any(client.snapshots(sandbox=name)):
            return None
        detail = f"{name!r} is deleted, and has no head. Give {name}:LABEL, from `sandboxd snapshot list`."
    else:
        if head:
            return head
        detail = f"{name!r} has no snapshot yet. `sandboxd snapshot create {name}` takes one."
    raise NotFoundError("snapshot_not_found", detail)


def _only(matches: Iterable[SnapshotInfo], reference: str) -> str | None:
    found = list(matches)
    if len(found) > 1:
        choices = [f"{info.id} of {moment(info.created_at)}" for info in found[:CHOICES_SHOWN]]
        choices += ["and older ones"] * (len(found) > CHOICES_SHOWN)
        detail = f"{reference!r} is ambiguous, since {len(found)} snapshots have that label. Give an id: "
        raise ConflictError("ambiguous_label", f"{detail}{', '.join(choices)}.")
    return found[0].id if found else None


def _is_name(text: str) -> bool:
    with suppress(InvalidRequestError):
        return bool(check_name(text))
    return False
