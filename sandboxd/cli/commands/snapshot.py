"""`snapshot ...` and `rollback`: take snapshots, look inside them, and go back to earlier files.

Looking inside a snapshot never starts a container.
"""

from __future__ import annotations

import os
from contextlib import closing
from typing import Annotated

import typer

from ... import models, units
from ...client import Client
from ...errors import NotFoundError
from ...names import check_name
from ..completion import sandbox_names
from ..errors import run_for_each
from ..options import Json, Name, SandboxPath, Since, command_group, parse_with
from ..output.changes import format_change, format_totals, patches, summary_lines
from ..output.format import (
    file_columns,
    format_savings,
    format_size,
    format_time,
    print_files,
    print_json,
    print_table,
    suggest_command,
)
from ..output.stdio import STDOUT, print_content, print_line, print_message, sanitize, write_download
from ..references import REFERENCE_FORMS, Reference, open_snapshot

app = command_group("Take snapshots, look inside them, and restore files.")

MAX_SUMMARY = 1000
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
        "--from",
        metavar="SNAPSHOT",
        help=f"Restore from {OWN_FORMS}. Default: the last version that differs.",
    ),
]
OutputFile = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="Write to this file; - is stdout.")
]


@app.command("create")
def create(
    name: Name,
    label: NewLabel = None,
    note: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Say why. The timeline shows this.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Take a snapshot without stopping, and print its id."""
    info = Client().sandbox(name, create=False).snapshot(label, note=note)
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
    since: Since = None,
    path: Annotated[str, typer.Option("--path", metavar="PATH", help="Compare only this path.")] = "/",
    patch: Annotated[bool, typer.Option("--patch", help="Print a unified diff of text files.")] = False,
    internal: Annotated[
        bool, typer.Option("--internal", help="Include sandboxd's own shells and command journal.")
    ] = False,
    fold: Annotated[
        bool | None,
        typer.Option(
            help="Show totals, and one line for each folder of dependencies or caches. "
            "Default: on with --since, and on a terminal."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what changed in a snapshot, or since a time. Your own files come first."""
    if against is not None and since is not None:
        raise typer.BadParameter("give either --against or --since.")
    if fold and (patch or internal):
        raise typer.BadParameter("--fold does not go with --patch or --internal.")
    if fold is None:
        fold = not (patch or internal or as_json) and (since is not None or os.isatty(STDOUT))
    start, client = parse_with(units.parse_past_time, since, "--since"), Client()
    info = client.find_snapshot(reference)
    new, old = client.snapshot(info.id), None if against is None else _find_other(client, against, info)
    if (
        start
        and reference == info.sandbox
        and client.sandbox(reference, create=False).info().state == "running"
    ):
        saved = format_time(info.created_at)
        print_message(
            f"This shows the files as of {saved}. `sandboxd snapshot create` saves any later changes."
        )
    if fold:
        summary = new.summary(old, since=start, path=path, limit=MAX_SUMMARY)
        if as_json:
            return print_json(summary)
        if start and not summary.against:
            print_message(
                "No snapshot is that old, so this compares with the image. See also `sandboxd timeline`."
            )
        sides = (
            f"From {summary.against or 'the image'} to {info.id}, saved at {format_time(info.created_at)}."
        )
        return print_line("\n".join([sides, *summary_lines(summary), format_totals(summary)]))
    order: models.DiffOrder = "path" if as_json else "relevance"
    changes = new.diff(old, since=start, path=path, patch=patch, internal=internal, order=order)
    if as_json:
        return print_json(list(changes))
    if patch:
        return print_content(patches(changes))
    for change in changes:
        print_line(format_change(change))
    return None


@app.command("history")
def history(name: Name, path: SandboxPath, as_json: Json = False) -> None:
    """List a path's saved versions, and how to restore it."""
    versions = list(Client().sandbox(name, create=False).history(path))
    if as_json:
        return print_json(versions)
    if not versions:
        return print_message(
            f"No snapshot of {name!r} has {path}. A relative path starts at its working directory."
        )
    rows = [
        (v.snapshot, v.created_at, v.change, *(file_columns(v.entry) if v.entry else ())) for v in versions
    ]
    print_table(("SNAPSHOT", "CREATED", "CHANGE", "MODE", "OWNER", "SIZE"), rows)
    newest = next((version for version in versions if version.entry), None)
    if newest and newest.entry and newest.entry.path not in ("", "/"):  # the root needs a rollback instead
        words = ("snapshot", "restore", name, newest.entry.path)
        suggest_command(
            "\nTo put back the last version that differs (--from SNAPSHOT picks another):", *words
        )
    return None


@app.command("restore")
def restore(
    name: Name,
    path: SandboxPath,
    source: RestoreSource = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Also delete what the snapshot lacks there.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    as_json: Json = False,
) -> None:
    """Restore one file or directory. Processes keep running, and this can be undone."""
    result = Client().sandbox(name, create=False).restore(source, path, exact=exact, dry_run=dry_run)
    for snapshot in result.damaged:
        print_message(f"Passing over snapshot {snapshot}, which is damaged. Run `sandboxd store verify`.")
    if as_json:
        return print_json(result)
    shown = sanitize(result.entry.path)
    if not (result.changes and result.changes.items):
        cause = f"already is as in {result.snapshot}" if source else "has no saved version that differs"
        return print_line(f"Nothing to restore: {shown} {cause}.")
    print_line(f"{'Would restore' if dry_run else 'Restored'} {shown} from {result.snapshot}.")
    print_line("\n".join(f"  {line}" for line in summary_lines(result.changes)))
    if result.changes.deleted or len(result.changes.items) > 1:
        print_line(format_totals(result.changes))
    if not dry_run:
        words = (
            "snapshot",
            "restore",
            name,
            result.entry.path,
            "--from",
            result.replaced_snapshot,
            "--exact",
        )
        intro = f"The files as they were just before are in {result.replaced_snapshot}. To undo the restore:"
        suggest_command(intro, *words)
    return None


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


def _find_other(client: Client, reference: str, snapshot: models.SnapshotInfo) -> str:
    """Find the other side of a diff, which may also be a bare label of the same sandbox."""
    try:
        return client.find_snapshot(reference).id
    except NotFoundError:
        return client.find_snapshot(reference, sandbox=snapshot.sandbox).id


def _describe_cost(stats: models.SnapshotStats) -> str:
    return (
        f"{stats.seconds:.2f} s, frozen for {stats.frozen_seconds:.2f} s; "
        f"visited {stats.entries_visited:,} entries, read {format_size(stats.bytes_read)}, "
        f"sent {format_size(stats.bytes_sent)}"
    )
