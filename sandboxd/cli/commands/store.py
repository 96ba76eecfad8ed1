"""`store ...`: work on the store as a whole, by the daemon or without one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from ...client import Client
from ...errors import SandboxdError
from ...models import CollectionReport, RecoveryReport, UsageReport, VerificationReport
from ..options import DatabaseUrl, DataDir, Json, StoreUrl, group
from ..output.format import counted, savings, show_json, show_table, size
from ..output.progress import Report, progress
from ..output.stdio import harmless, say, show

if TYPE_CHECKING:
    from .store_direct import Direct

T = TypeVar("T")

app = group(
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
    """Read every object. Names any damage, and then exits with 1."""
    result = _work(
        lambda worker, report: worker.verify_store(on_progress=report),
        data_dir=data_dir,
        database_url=database_url,
        store_url=store_url,
    )
    (show_json if as_json else show_verification)(result)
    raise typer.Exit(int(not result.ok))


@app.command()
def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Apply retention, and remove what no snapshot needs."""
    result = _work(
        lambda worker, report: worker.collect_garbage(dry_run=dry_run, on_progress=report),
        data_dir=data_dir,
        database_url=database_url,
        store_url=store_url,
    )
    (show_json if as_json else show_collection)(result)


@app.command()
def usage(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Rank sandboxes by what deleting them would free."""
    result = _work(
        lambda worker, report: worker.store_usage(on_progress=report),
        data_dir=data_dir,
        database_url=database_url,
        store_url=store_url,
    )
    (show_json if as_json else show_usage)(result)


@app.command()
def recover(
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    store_url: StoreUrl = None,
    as_json: Json = False,
) -> None:
    """Rebuild an empty database from the store, with no daemon. Shuts out the earlier database."""
    from .store_direct import Direct

    worker = Direct({"data_dir": data_dir, "database_url": database_url, "store_url": store_url})
    with progress() as report:
        result = worker.recover(on_progress=report)
    (show_json if as_json else show_recovery)(result)


@app.command()
def reclaim(data_dir: DataDir = None, database_url: DatabaseUrl = None, store_url: StoreUrl = None) -> None:
    """Undo a recovery: give the store back to this database, with no daemon."""
    from .store_direct import Direct

    if Direct({"data_dir": data_dir, "database_url": database_url, "store_url": store_url}).reclaim():
        show("The store belongs to this database again. The one that it was recovered into is shut out.")
    else:
        show("The store belongs to this database already.")


def _work(work: "Callable[[Client | Direct, Report], T]", **flags: str | None) -> T:
    why = "Working"
    if all(value is None for value in flags.values()):
        try:
            client = Client(retries=0)
            with progress() as report:
                return work(client, report)
        except SandboxdError as error:
            if error.code == "no_token":
                why = "There is no token for a daemon, so working"
            elif _was_refused(error):
                why = "No daemon answers, so working"
            else:
                raise
    from .store_direct import Direct

    worker = Direct(flags)
    say(f"{why} directly on the store and the database, with the data folder {worker.config.data_dir}.")
    with progress() as report:
        return work(worker, report)


def _was_refused(error: BaseException | None) -> bool:
    """After any other failure a daemon may be there, even at work."""
    while error and not isinstance(error, ConnectionRefusedError):
        error = error.__cause__ or error.__context__
    return error is not None


def show_verification(result: VerificationReport) -> None:
    for damage in result.damage:
        affected = counted(len(damage.snapshots), "snapshot")
        affected += f" and {counted(len(damage.images), 'image')}" if damage.images else ""
        affected += ":" if damage.snapshots or damage.images else "."
        show(harmless(f"{damage.fault.capitalize()}: {damage.object}, which affects {affected}"))
        for snapshot in damage.snapshots:
            show(harmless(f"  {snapshot.id} of {snapshot.sandbox}"))
        for image in damage.images:
            show(harmless(f"  image {image:.19}, which is read again when it is next used"))
    read = f"{counted(result.snapshots, 'snapshot')} in {counted(result.packs, 'pack')}"
    found = "no damage" if result.ok else counted(len(result.damage), "missing or damaged object")
    show(f"Checked {read} ({size(result.read_bytes)}), and found {found}.")


def show_collection(result: CollectionReport) -> None:
    expire, delete, repack, free = (
        ("Would expire", "delete", "repack", "free")
        if result.dry_run
        else ("Expired", "deleted", "repacked", "freed")
    )
    show(
        f"{expire} {counted(len(result.expired_snapshots), 'snapshot')}, "
        f"{delete} {counted(result.deleted_packs, 'pack')}, {repack} {result.repacked_packs}, "
        f"and {free} {size(result.freed_bytes)}."
    )


def show_usage(result: UsageReport) -> None:
    rows = [
        (
            item.name + " (deleted)" * item.deleted,
            item.snapshots,
            None if item.deleted else size(item.size_bytes),
            None if item.deleted else size(item.delete_frees_bytes),
            size(item.purge_frees_bytes),
        )
        for item in result.sandboxes
    ]
    show_table(("SANDBOX", "SNAPSHOTS", "SIZE", "RM FREES", "RM --PURGE FREES"), rows)
    show("")
    totals = {
        "snapshots": result.snapshots,
        "as full copies": size(result.size_bytes),
        "stored": size(result.stored_bytes),
        "of that, shared": size(result.shared_bytes),
        "savings": savings(result.size_bytes, result.stored_bytes),
    }
    show_table(("", ""), totals.items())
    if not result.complete:
        say("Some snapshots are damaged, and are not counted in full. `sandboxd store verify` names them.")


def show_recovery(result: RecoveryReport) -> None:
    boxes = f"{len(result.sandboxes)} sandbox{'es' * (len(result.sandboxes) != 1)}"
    show(f"Recovered {boxes} and {counted(result.snapshots, 'snapshot')}.")
    sections = {
        "Sandboxes": result.sandboxes,
        "Warnings": result.warnings,
        "Supply again": result.supply_again,
        "Note": result.notes,
    }
    for title, lines in sections.items():
        if lines:
            show("\n".join([f"\n{title}:", *(f"  {harmless(line)}" for line in lines)]))
