"""`fork`, `rollback`, `snapshot history` and `snapshot restore`: going back to earlier files."""

from typing import Annotated, Any

import typer

from ..client import Client, Sandbox
from ..errors import NotFoundError, ServerError
from ..models import check_name
from .options import InnerPath, Json, Name
from .references import FORMS, resolve
from .rendering import attributes, show_json, show_table, suggest
from .sandboxes import Mode
from .streams import harmless, say, show

OWN_FORMS = f"a label of this sandbox, {FORMS}"


def fork(
    name: Name,
    new: Annotated[str, typer.Argument(metavar="NEW", help="A name that is free.")],
    inherit_secrets: Annotated[
        bool, typer.Option("--inherit-secrets", help="Give it the secrets too.")
    ] = False,
    network: Mode = None,
    as_json: Json = False,
) -> None:
    """Make a sandbox with another's present files and settings."""
    changes: dict[str, Any] = {"network": {"mode": network}} if network else {}
    box = (
        Client().sandbox(name, create=False).fork(check_name(new), inherit_secrets=inherit_secrets, **changes)
    )
    return show_json(box.info()) if as_json else show(f"Forked {name} as {new}.")


def rollback(
    name: Name,
    reference: Annotated[str, typer.Argument(metavar="SNAPSHOT", help=f"The snapshot: {OWN_FORMS}.")],
    as_json: Json = False,
) -> None:
    """Stop a sandbox, and go back to a snapshot's files. Can be undone."""
    client = Client()
    box = client.sandbox(name, create=False)
    target = resolve(client, reference, box)
    result = box.rollback(target)
    if as_json:
        return show_json(result)
    show(f"Rolled {name} back to {target}.")
    if result.replaced_snapshot:
        suggest("To undo that:", "rollback", name, result.replaced_snapshot)
    return None


def history(name: Name, path: InnerPath, as_json: Json = False) -> None:
    """List a path's saved versions, and how to put it back."""
    versions = list(Client().sandbox(name, create=False).history(path))
    if as_json:
        return show_json(versions)
    if not versions:
        return say(_never_saved(name, path))
    rows = [(v.snapshot, v.created_at, v.change, *(attributes(v.entry) if v.entry else ())) for v in versions]
    show_table(("SNAPSHOT", "CREATED", "CHANGE", "MODE", "OWNER", "SIZE"), rows)
    snapshot, whole_path = next(((v.snapshot, v.entry.path) for v in versions if v.entry), ("", ""))
    if whole_path not in ("", "/"):  # the root takes a rollback
        words = ("snapshot", "restore", name, whole_path, "--from", snapshot)
        suggest("\nTo put back the newest saved version:", *words)
    return None


def restore(
    name: Name,
    path: InnerPath,
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="SNAPSHOT", help=f"By default the newest saved version; else {OWN_FORMS}."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Put one file or directory back. Processes keep running."""
    client = Client()
    box = client.sandbox(name, create=False)
    snapshot = _newest_with(client, box, path) if source is None else resolve(client, source, box)
    result = box.restore(snapshot, path)
    if as_json:
        return show_json(result)
    show(f"Restored {harmless(result.entry.path)} from {result.snapshot}.")
    return show(f"The files as they were just before are in {result.replaced_snapshot}.")


def _newest_with(client: Client, box: Sandbox, path: str) -> str:
    # The head first: history names the oldest snapshot with a version, whose times may differ.
    if head := box.info().snapshot:
        try:
            next(client.snapshot(head).tree(path), None)
            return head
        except (NotFoundError, ServerError) as error:
            if isinstance(error, ServerError) and error.code != "snapshot_damaged":
                raise
    for version in box.history(path):
        if version.entry:
            return version.snapshot
        if version.change == "damaged":
            say(f"Passing over snapshot {version.snapshot}, which is damaged. Run `sandboxd store verify`.")
    raise NotFoundError("file_not_found", _never_saved(box.name, path))


def _never_saved(name: str, path: str) -> str:
    return f"No snapshot of {name!r} has {path}. A relative path starts at its working directory."
