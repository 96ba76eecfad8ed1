"""The argument that names a snapshot: an id, NAME for a sandbox's latest snapshot, or NAME:LABEL."""

from typing import Annotated

import typer

from ..client import Client, Snapshot
from .completion import sandbox_names

REFERENCE_FORMS = "an id or its start, a sandbox's name for its head, or NAME:LABEL"

_HELP = f"The snapshot: {REFERENCE_FORMS}."
Reference = Annotated[str, typer.Argument(metavar="SNAPSHOT", help=_HELP, autocompletion=sandbox_names)]


def open_snapshot(reference: str) -> Snapshot:
    client = Client()
    return client.snapshot(client.find_snapshot(reference).id)
