"""`snapshot create`, `list`, `show`, `log`, `label` and `rm`: snapshots as wholes."""

from typing import Annotated

import typer

from ..client import Client
from ..models import SnapshotInfo, check_name
from .completion import sandbox_names
from .failures import for_each
from .options import Json, Name
from .references import FORMS, Reference, open_snapshot, resolve
from .rendering import savings, show_json, show_table, size
from .streams import harmless, show


def create(
    name: Name,
    label: Annotated[
        str | None,
        typer.Option("--label", "-l", metavar="LABEL", help="Keeps it from retention, and from `rm`."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Take a snapshot without stopping, and print its id."""
    info = Client().sandbox(name, create=False).snapshot(label)
    return show_json(info) if as_json else show(info.id)


def list_snapshots(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME", help="Only this sandbox's, even if it is deleted.", autocompletion=sandbox_names
        ),
    ] = None,
    label: Annotated[
        str | None, typer.Option("--label", "-l", metavar="LABEL", help="Only those with this label.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List snapshots across sandboxes, newest first."""
    client = Client()
    found = list(client.snapshots(sandbox=name and check_name(name), label=label))
    if name and not found and not any(client.snapshots(sandbox=name)):
        client.sandbox(name, create=False)  # so that a misspelt name is not taken for an empty history
    return show_json(found) if as_json else _show_all(found)


def show_snapshot(reference: Reference, as_json: Json = False) -> None:
    """Show where a snapshot comes from, its size and savings."""
    info = open_snapshot(reference).info()
    if as_json:
        return show_json(info)
    fields = info.model_dump(exclude={"sandbox_id", "size_bytes", "stored_bytes"}) | {
        "size": size(info.size_bytes),
        "added": size(info.stored_bytes),
        "savings": savings(info.size_bytes, info.stored_bytes),
    }
    return show_table(("", ""), fields.items())


def log(reference: Reference, as_json: Json = False) -> None:
    """List a snapshot and its ancestors, across forks."""
    line = list(open_snapshot(reference).lineage())
    return show_json(line) if as_json else _show_all(line, sources=True)


def relabel(
    reference: Reference,
    label: Annotated[str | None, typer.Argument(metavar="LABEL", help="Replaces the one it has.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove its label.")] = False,
    as_json: Json = False,
) -> None:
    """Set or remove a snapshot's label."""
    if remove == (label is not None):
        raise typer.BadParameter("give either a LABEL or --remove.")
    info = open_snapshot(reference).update(label=label)
    if as_json:
        return show_json(info)
    return show(f"{info.id} is labelled {harmless(label)}." if label else f"{info.id} has no label.")


def remove(
    references: Annotated[list[str], typer.Argument(metavar="SNAPSHOT", help=f"Each is {FORMS}.")],
) -> None:
    """Delete snapshots, but never a sandbox's head."""
    client = Client()

    def remove_one(reference: str) -> None:
        snapshot = client.snapshot(resolve(client, reference))
        snapshot.delete()
        show(f"Deleted snapshot {snapshot.id}.")

    for_each(references, remove_one)


def _show_all(found: list[SnapshotInfo], sources: bool = False) -> None:
    rows = [
        (
            info.id,
            info.sandbox,
            info.created_at,
            f"{info.reason} from {info.source}" if sources and info.source else info.reason,
            size(info.size_bytes),
            size(info.stored_bytes),
            info.label,
        )
        for info in found
    ]
    show_table(("ID", "SANDBOX", "CREATED", "REASON", "SIZE", "ADDED", "LABEL"), rows)
