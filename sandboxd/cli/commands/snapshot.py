"""`snapshot ...` and `rollback`: take snapshots, look inside them, and go back to earlier files.

Looking inside a snapshot never starts a container.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Annotated

import typer

from ... import models
from ...client import Client, Sandbox
from ...errors import NotFoundError, ServerError
from ...names import check_name
from ..completion import sandbox_names
from ..errors import run_for_each
from ..options import Json, Name, SandboxPath, command_group
from ..output.format import (
    file_columns,
    format_savings,
    format_size,
    print_files,
    print_json,
    print_table,
    suggest_command,
)
from ..output.stdio import STDOUT, print_content, print_line, print_message, sanitize, write_download
from ..references import REFERENCE_FORMS, Reference, open_snapshot

app = command_group("Take snapshots, look inside them, and restore files.")

OWN_FORMS = f"a label of this sandbox, {REFERENCE_FORMS}"

NewLabel = Annotated[
    str | None,
    typer.Option("--label", "-l", metavar="LABEL", help="Label it, so that retention and `rm` spare it."),
]
SandboxFilter = Annotated[
    str | None,
    typer.Argument(
        metavar="NAME", help="Filter by sandbox, even a deleted one.", autocompletion=sandbox_names
    ),
]
LabelFilter = Annotated[str | None, typer.Option("--label", "-l", metavar="LABEL", help="Filter by label.")]
References = Annotated[
    list[str], typer.Argument(metavar="SNAPSHOT", help=f"The snapshots, each {REFERENCE_FORMS}.")
]
RestoreSource = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="SNAPSHOT", help=f"Restore from {OWN_FORMS}. Default: the newest version."
    ),
]
OutputFile = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="Write to this file; - is stdout.")
]


@app.command("create")
def create(name: Name, label: NewLabel = None, as_json: Json = False) -> None:
    """Take a snapshot without stopping, and print its id."""
    info = Client().sandbox(name, create=False).snapshot(label)
    return print_json(info) if as_json else print_line(info.id)


@app.command("list")
def list_snapshots(name: SandboxFilter = None, label: LabelFilter = None, as_json: Json = False) -> None:
    """List snapshots across sandboxes, newest first."""
    client = Client()
    snapshots = list(client.snapshots(sandbox=name and check_name(name), label=label))
    if name and not snapshots and not any(client.snapshots(sandbox=name)):
        client.sandbox(name, create=False)  # so that a misspelt name is an error, not an empty list
    return print_json(snapshots) if as_json else _print_snapshots(snapshots)


@app.command("show")
def show_snapshot(reference: Reference, as_json: Json = False) -> None:
    """Show a snapshot's origin, size and savings."""
    info = open_snapshot(reference).info()
    if as_json:
        return print_json(info)
    fields = info.model_dump(exclude={"sandbox_id", "size_bytes", "stored_bytes"}) | {
        "size": format_size(info.size_bytes),
        "stats": info.stats and _describe_cost(info.stats),
        "added": format_size(info.stored_bytes),
        "savings": format_savings(info.size_bytes, info.stored_bytes),
    }
    return print_table(("", ""), fields.items())


@app.command("log")
def log(reference: Reference, as_json: Json = False) -> None:
    """List a snapshot and its ancestors, across forks."""
    lineage = list(open_snapshot(reference).lineage())
    return print_json(lineage) if as_json else _print_snapshots(lineage, sources=True)


@app.command("label")
def relabel(
    reference: Reference,
    label: Annotated[str | None, typer.Argument(metavar="LABEL", help="The new label.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove its label.")] = False,
    as_json: Json = False,
) -> None:
    """Set or remove a snapshot's label."""
    if remove == (label is not None):
        raise typer.BadParameter("give either a LABEL or --remove.")
    info = open_snapshot(reference).update(label=label)
    if as_json:
        return print_json(info)
    return print_line(f"{info.id} is labelled {sanitize(label)}." if label else f"{info.id} has no label.")


@app.command("rm")
def remove(references: References) -> None:
    """Delete snapshots. A sandbox's head, its latest snapshot, cannot be deleted."""
    client = Client()

    def remove_one(reference: str) -> None:
        snapshot = client.snapshot(client.find_snapshot(reference).id)
        snapshot.delete()
        print_line(f"Deleted snapshot {snapshot.id}.")

    run_for_each(references, remove_one)


@app.command("ls")
def list_entries(reference: Reference, path: SandboxPath = "/", as_json: Json = False) -> None:
    """List a directory in a snapshot."""
    entries = list(open_snapshot(reference).tree(path))
    return print_json(entries) if as_json else print_files(entries)


@app.command("cat")
def cat(reference: Reference, path: SandboxPath) -> None:
    """Print a file in a snapshot."""
    with closing(open_snapshot(reference).stream_file(path)) as parts:
        print_content(parts)


@app.command("diff")
def diff(
    reference: Reference,
    against: Annotated[
        str | None, typer.Option(metavar="SNAPSHOT", help="Compare with this snapshot. Default: the parent.")
    ] = None,
    path: Annotated[str, typer.Option("--path", metavar="PATH", help="Compare only this path.")] = "/",
    patch: Annotated[bool, typer.Option("--patch", help="Print a unified diff of text files.")] = False,
    internal: Annotated[
        bool, typer.Option("--internal", help="Include sandboxd's own shells and command journal.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what changed in a snapshot."""
    client = Client()
    new = client.snapshot(client.find_snapshot(reference).id)
    old = None if against is None else client.find_snapshot(against).id
    changes = new.diff(old, path=path, patch=patch, internal=internal)
    if as_json:
        print_json(list(changes))
    elif patch:
        print_content(_patches(changes))
    else:
        for change in changes:
            slash = "/" if change.type == "directory" and change.path != "/" else ""
            print_line(f"{change.change:10}{sanitize(change.path)}{slash}")


@app.command("history")
def history(name: Name, path: SandboxPath, as_json: Json = False) -> None:
    """List a path's saved versions, and how to restore it."""
    versions = list(Client().sandbox(name, create=False).history(path))
    if as_json:
        return print_json(versions)
    if not versions:
        return print_message(_never_saved_message(name, path))
    rows = [
        (v.snapshot, v.created_at, v.change, *(file_columns(v.entry) if v.entry else ())) for v in versions
    ]
    print_table(("SNAPSHOT", "CREATED", "CHANGE", "MODE", "OWNER", "SIZE"), rows)
    newest = next((version for version in versions if version.entry), None)
    if newest and newest.entry and newest.entry.path not in ("", "/"):  # the root needs a rollback instead
        words = ("snapshot", "restore", name, newest.entry.path, "--from", newest.snapshot)
        suggest_command("\nTo put back the newest saved version:", *words)
    return None


@app.command("restore")
def restore(name: Name, path: SandboxPath, source: RestoreSource = None, as_json: Json = False) -> None:
    """Restore one file or directory. Processes keep running."""
    client = Client()
    box = client.sandbox(name, create=False)
    snapshot = (
        _find_newest(client, box, path)
        if source is None
        else client.find_snapshot(source, sandbox=box.name).id
    )
    result = box.restore(snapshot, path)
    if as_json:
        return print_json(result)
    print_line(f"Restored {sanitize(result.entry.path)} from {result.snapshot}.")
    return print_line(f"The files as they were just before are in {result.replaced_snapshot}.")


@app.command("export")
def export(reference: Reference, path: SandboxPath = "/", output: OutputFile = "-") -> None:
    """Export a path as a tar. The tar of the root, which is the default, suits `docker import`."""
    if output == "-" and os.isatty(STDOUT):
        raise typer.BadParameter("a tar is not for a terminal. Give -o FILE, or a pipe.")
    with closing(open_snapshot(reference).export(path)) as parts:
        write_download(parts, output)


def rollback(
    name: Name,
    reference: Annotated[str, typer.Argument(metavar="SNAPSHOT", help=f"The snapshot: {OWN_FORMS}.")],
    as_json: Json = False,
) -> None:
    """Stop a sandbox, and restore all files from a snapshot. This can be undone."""
    client = Client()
    box = client.sandbox(name, create=False)
    target = client.find_snapshot(reference, sandbox=box.name).id
    result = box.rollback(target)
    if as_json:
        return print_json(result)
    print_line(f"Rolled {name} back to {target}.")
    if result.replaced_snapshot:
        suggest_command("To undo that:", "rollback", name, result.replaced_snapshot)
    return None


def _print_snapshots(snapshots: list[models.SnapshotInfo], sources: bool = False) -> None:
    rows = []
    for info in snapshots:
        reason = f"{info.reason} from {info.source}" if sources and info.source else info.reason
        size, added = format_size(info.size_bytes), format_size(info.stored_bytes)
        rows.append((info.id, info.sandbox, info.created_at, reason, size, added, info.label))
    print_table(("ID", "SANDBOX", "CREATED", "REASON", "SIZE", "ADDED", "LABEL"), rows)


def _patches(changes: Iterable[models.Change]) -> Iterator[bytes]:
    """Yield the changes' patches. Changes without one are noted on stderr, so stdout stays a valid patch."""
    for change in changes:
        if change.patch:
            yield change.patch.encode()
        elif change.type != "directory":
            reason = "is not a text file of at most 1 MiB" if change.patch is None else "no line differs"
            print_message(f"Not in the patch: {change.path} was {change.change}, but {reason}.")


def _find_newest(client: Client, box: Sandbox, path: str) -> str:
    """Return the id of the newest undamaged snapshot that contains `path`."""
    # Try the head first: history names the oldest snapshot of each version, whose timestamps may differ.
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
            advice = "Run `sandboxd store verify`."
            print_message(f"Passing over snapshot {version.snapshot}, which is damaged. {advice}")
    raise NotFoundError("file_not_found", _never_saved_message(box.name, path))


def _never_saved_message(name: str, path: str) -> str:
    return f"No snapshot of {name!r} has {path}. A relative path starts at its working directory."


def _describe_cost(stats: models.SnapshotStats) -> str:
    return (
        f"{stats.seconds:.2f} s, frozen for {stats.frozen_seconds:.2f} s; "
        f"visited {stats.entries_visited:,} entries, read {format_size(stats.bytes_read)}, "
        f"sent {format_size(stats.bytes_sent)}"
    )
