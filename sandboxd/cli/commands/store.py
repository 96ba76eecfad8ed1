"""`store ...`: maintains the snapshot store, through the daemon or directly, and prints the reports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from ... import models
from ...client import Client
from ...errors import SandboxdError
from ..options import DatabaseUrl, DataDir, Json, StoreUrl, command_group
from ..output.format import format_savings, format_size, plural, print_json, print_table
from ..output.progress import ProgressCallback, show_progress
from ..output.stdio import print_line, print_message, sanitize

if TYPE_CHECKING:
    from .store_direct import DirectStore

T = TypeVar("T")

app = command_group(
    "Check, collect, measure or recover the store. With no daemon, or with --data-dir, --database-url or "
    "--store-url, these work directly on the store and the database."
)


@app.command()
def verify(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Check every object in the store. Lists any damage, and then exits with 1."""
    flags = data_dir, database_url, store_url
    result = _run_on_store(flags, lambda store, report: store.verify_store(on_progress=report))
    (print_json if as_json else _print_verification)(result)
    raise typer.Exit(int(not result.ok))


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what would be removed.")] = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Apply retention, and remove what no snapshot needs."""
    flags = data_dir, database_url, store_url
    result = _run_on_store(
        flags, lambda store, report: store.collect_garbage(dry_run=dry_run, on_progress=report)
    )
    (print_json if as_json else _print_collection)(result)


@app.command()
def usage(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Rank sandboxes by what deleting them would free."""
    flags = data_dir, database_url, store_url
    result = _run_on_store(flags, lambda store, report: store.store_usage(on_progress=report))
    (print_json if as_json else _print_usage)(result)


@app.command()
def recover(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Rebuild an empty database from the store.

    Runs without a daemon. The earlier database can no longer use the store afterwards.
    """
    from .store_direct import DirectStore

    store = DirectStore(data_dir, database_url, store_url)
    with show_progress() as report:
        result = store.recover(on_progress=report)
    (print_json if as_json else _print_recovery)(result)


@app.command()
def reclaim(data_dir: DataDir = None, database_url: DatabaseUrl = None, store_url: StoreUrl = None) -> None:
    """Undo a recovery: give the store back to this database. Runs without a daemon."""
    from .store_direct import DirectStore

    if DirectStore(data_dir, database_url, store_url).reclaim():
        consequence = "The one that it was recovered into is shut out."
        print_line(f"The store belongs to this database again. {consequence}")
    else:
        print_line("The store belongs to this database already.")


def _run_on_store(
    flags: Sequence[str | None], operation: Callable[[Client | DirectStore, ProgressCallback], T]
) -> T:
    """Run an operation through the daemon, or directly if a flag is set or no daemon can be reached.

    `flags` are the arguments of DirectStore.
    """
    intro = "Working"
    if all(value is None for value in flags):
        try:
            client = Client(retries=0)
            with show_progress() as report:
                return operation(client, report)
        except SandboxdError as error:
            if error.code == "no_token":
                intro = "There is no token for a daemon, so working"
            elif _connection_was_refused(error):
                intro = "No daemon answers, so working"
            else:
                raise
    from .store_direct import DirectStore

    store = DirectStore(*flags)
    folder = store.config.data_dir
    print_message(f"{intro} directly on the store and the database, with the data folder {folder}.")
    with show_progress() as report:
        return operation(store, report)


def _connection_was_refused(error: BaseException | None) -> bool:
    """Return whether a refused connection caused the error.

    Only that shows that no daemon runs. After any other failure a daemon may be running, and even working on
    the store.
    """
    while error and not isinstance(error, ConnectionRefusedError):
        error = error.__cause__ or error.__context__
    return error is not None


def _print_verification(result: models.VerificationReport) -> None:
    for damage in result.damage:
        affected = plural(len(damage.snapshots), "snapshot")
        affected += f" and {plural(len(damage.images), 'image')}" if damage.images else ""
        affected += f" and {plural(len(damage.templates), 'template')}" if damage.templates else ""
        affected += ":" if damage.snapshots or damage.images or damage.templates else "."
        print_line(sanitize(f"{damage.fault.capitalize()}: {damage.object}, which affects {affected}"))
        for snapshot in damage.snapshots:
            print_line(sanitize(f"  {snapshot.id} of {snapshot.sandbox}"))
        for template in damage.templates:
            print_line(f"  template {template}, which must be replaced or deleted")
        for image in damage.images:
            print_line(sanitize(f"  image {image:.19}, which is read again when it is next used"))
    checked = f"{plural(result.snapshots, 'snapshot')} in {plural(result.packs, 'pack')}"
    outcome = "no damage" if result.ok else plural(len(result.damage), "missing or damaged object")
    print_line(f"Checked {checked} ({format_size(result.read_bytes)}), and found {outcome}.")


def _print_collection(result: models.CollectionReport) -> None:
    expired, deleted = plural(len(result.expired_snapshots), "snapshot"), plural(result.deleted_packs, "pack")
    repacked, freed = result.repacked_packs, format_size(result.freed_bytes)
    if result.dry_run:
        print_line(f"Would expire {expired}, delete {deleted}, repack {repacked}, and free {freed}.")
    else:
        print_line(f"Expired {expired}, deleted {deleted}, repacked {repacked}, and freed {freed}.")


def _print_usage(result: models.UsageReport) -> None:
    rows = []
    for item in result.sandboxes:
        name = f"{item.name} (deleted)" if item.deleted else item.name
        size = None if item.deleted else format_size(item.size_bytes)
        rm_frees = None if item.deleted else format_size(item.delete_frees_bytes)
        rows.append((name, item.snapshots, size, rm_frees, format_size(item.purge_frees_bytes)))
    print_table(("SANDBOX", "SNAPSHOTS", "SIZE", "RM FREES", "RM --PURGE FREES"), rows)
    print_line("")
    totals = {
        "snapshots": result.snapshots,
        "as full copies": format_size(result.size_bytes),
        "stored": format_size(result.stored_bytes),
        "of that, shared": format_size(result.shared_bytes),
        "savings": format_savings(result.size_bytes, result.stored_bytes),
    }
    print_table(("", ""), totals.items())
    if not result.complete:
        advice = "`sandboxd store verify` names them."
        print_message(f"Some snapshots are damaged, and are not counted in full. {advice}")


def _print_recovery(result: models.RecoveryReport) -> None:
    boxes = "1 sandbox" if len(result.sandboxes) == 1 else f"{len(result.sandboxes)} sandboxes"
    print_line(f"Recovered {boxes} and {plural(result.snapshots, 'snapshot')}.")
    sections = {
        "Sandboxes": result.sandboxes,
        "Templates": result.templates,
        "Warnings": result.warnings,
        "Supply again": result.supply_again,
        "Note": result.notes,
    }
    for title, lines in sections.items():
        if lines:
            print_line("\n".join([f"\n{title}:", *(f"  {sanitize(line)}" for line in lines)]))
