"""`store ...`: work on the store as a whole, by the daemon or without one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from ..client import Client
from ..errors import SandboxdError
from .options import Json, group
from .progress import Report, progress
from .rendering import show_json
from .reports import show_collection, show_recovery, show_usage, show_verification
from .streams import say, show

if TYPE_CHECKING:
    from .direct import Direct

T = TypeVar("T")

app = group(
    "Check, collect, measure or recover the store. With no daemon, or with --data-dir, --database-url or "
    "--store-url, these work directly on the store and the database."
)

DataDir = Annotated[str | None, typer.Option(metavar="DIR", help="As for serve. [SANDBOXD_DATA_DIR]")]
DatabaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="As for serve. [SANDBOXD_DATABASE_URL]")]
StoreUrl = Annotated[str | None, typer.Option(metavar="URL", help="As for serve. [SANDBOXD_STORE_URL]")]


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
    from .direct import Direct

    worker = Direct({"data_dir": data_dir, "database_url": database_url, "store_url": store_url})
    with progress() as report:
        result = worker.recover(on_progress=report)
    (show_json if as_json else show_recovery)(result)


@app.command()
def reclaim(data_dir: DataDir = None, database_url: DatabaseUrl = None, store_url: StoreUrl = None) -> None:
    """Undo a recovery: give the store back to this database, with no daemon."""
    from .direct import Direct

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
    from .direct import Direct

    worker = Direct(flags)
    say(f"{why} directly on the store and the database, with the data folder {worker.config.data_dir}.")
    with progress() as report:
        return work(worker, report)


def _was_refused(error: BaseException | None) -> bool:
    """After any other failure a daemon may be there, even at work."""
    while error and not isinstance(error, ConnectionRefusedError):
        error = error.__cause__ or error.__context__
    return error is not None
