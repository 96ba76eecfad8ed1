"""Finds the snapshot that an argument names: an id, NAME for a sandbox's latest snapshot, or NAME:LABEL."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

import typer

from .. import models
from ..client import Client, Sandbox, Snapshot
from ..errors import ConflictError, NotFoundError
from ..names import NAME_REGEX
from .completion import sandbox_names
from .output.format import format_time

REFERENCE_FORMS = "an id, a sandbox's name for its head, or NAME:LABEL"
MAX_CHOICES_SHOWN = 5

_HELP = f"The snapshot: {REFERENCE_FORMS}."
Reference = Annotated[str, typer.Argument(metavar="SNAPSHOT", help=_HELP, autocompletion=sandbox_names)]


def open_snapshot(reference: str) -> Snapshot:
    client = Client()
    return client.snapshot(resolve_snapshot(client, reference))


def resolve_snapshot(client: Client, reference: str, box: Sandbox | None = None) -> str:
    """Return the id of the snapshot that `reference` names.

    The forms are tried in this order: an id, a label of `box`, NAME:LABEL, NAME. The id comes first so that a
    command that we printed always means the same snapshot.
    """
    if _is_name(reference):
        with suppress(NotFoundError):
            return client.snapshot(reference).info().id
    if box and reference and (snapshot_id := _unique_id(box.snapshots(label=reference), reference)):
        return snapshot_id
    name, _, label = reference.partition(":")
    if _is_name(name) and label:
        if snapshot_id := _unique_id(client.snapshots(sandbox=name, label=label), reference):
            return snapshot_id
        detail = f"No snapshot of {name!r} has the label {label!r}. See `sandboxd snapshot list {name}`."
        raise NotFoundError("snapshot_not_found", detail)
    if _is_name(reference) and (snapshot_id := _head_id(client, reference)):
        return snapshot_id
    forms = f"a label of {box.name!r}, {REFERENCE_FORMS}" if box else REFERENCE_FORMS
    raise NotFoundError("snapshot_not_found", f"There is no snapshot {reference!r}. Give {forms}.")


def _head_id(client: Client, name: str) -> str | None:
    """Return the id of a sandbox's head, or None if neither a sandbox nor its snapshots have that name."""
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


def _unique_id(snapshots: Iterable[models.SnapshotInfo], reference: str) -> str | None:
    """Return the id of the only snapshot, or None if there is none. Several are an error."""
    matches = list(snapshots)
    if len(matches) > 1:
        choices = [f"{info.id} of {format_time(info.created_at)}" for info in matches[:MAX_CHOICES_SHOWN]]
        if len(matches) > MAX_CHOICES_SHOWN:
            choices.append("and older ones")
        detail = f"{reference!r} is ambiguous, since {len(matches)} snapshots have that label. Give an id: "
        raise ConflictError("ambiguous_label", f"{detail}{', '.join(choices)}.")
    return matches[0].id if matches else None


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(NAME_REGEX, text))
