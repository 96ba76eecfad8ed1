"""Checks the database, the store, and whether they belong together."""

import os
import sqlite3
from collections.abc import Generator
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import event, select, text

from ..config import Config
from ..db.database import MIGRATIONS, Database, Transaction
from ..db.tables import InstallationRow
from ..errors import ConflictError, InvalidRequestError, SandboxdError, UnavailableError
from ..installation import database_url
from ..snapshots.pairing import RECOVER, check_not_behind, pair
from ..snapshots.records import SandboxRecord
from ..snapshots.repository import Repository
from ..snapshots.stores import Store, open_store
from .findings import Finding, fault
from .folders import why_unwritable

FIX_SERVER = "Start the server, and check the host, user, password and database in SANDBOXD_DATABASE_URL."
FIX_FILE = f"Let the daemon's user write to it. If it is damaged, move it away. {RECOVER}"
FIX_FOLDER = "Mount its disk and let the daemon's user write to it, or correct SANDBOXD_STORE_URL."
FIX_BUCKET = "Check SANDBOXD_STORE_URL, AWS_ENDPOINT_URL and the keys, and that the server runs."


def check(config: Config) -> Generator[Finding, None, Path | None]:
    """Yield the findings, and return the store's folder if the store is local."""
    db, paired, finding = _check_database(config)
    yield finding
    store = None
    try:
        store = open_store(config.store_url, config.data_dir)
        finding = _check_store(store, db, paired)
    except ConflictError as error:
        finding = fault("store", error, "Check SANDBOXD_STORE_URL and SANDBOXD_DATABASE_URL.")
    except SandboxdError as error:
        remedy = FIX_FOLDER if store and store.folder else FIX_BUCKET
        finding = Finding("store", "fault", error.detail, remedy)
    yield finding
    if db:
        db.engine.dispose()
    return store.folder if store else None


def _check_database(config: Config) -> tuple[Database | None, bool, Finding]:
    """Return the database (None after a fault), whether it is paired with a store, and the finding."""
    try:
        db = Database(database_url(config))
    except InvalidRequestError as error:
        remedy = "Give it as postgresql://user:password@host/database, or unset it for SQLite."
        return None, False, Finding("database", "fault", error.detail, remedy)
    url = db.engine.url
    file = Path(url.database or "").absolute() if url.get_backend_name() == "sqlite" else None
    name = file or url.set(drivername="postgresql", query={})
    try:
        if file:
            _check_writable(file)
            event.listen(db.engine, "do_connect", lambda *_: _open_read_only(file))
        else:
            db.engine.update_execution_options(postgresql_readonly=True)
        db.check_pooler()
        paired = (not file or file.exists()) and db.run(_is_paired)
    except InvalidRequestError as error:
        return None, False, Finding("database", "fault", error.detail, "Correct SANDBOXD_DATABASE_URL.")
    except ConflictError as error:
        return None, False, Finding("database", "fault", f"{name} {error}", "Upgrade sandboxd.")
    except UnavailableError as error:
        return None, False, Finding("database", "fault", error.detail, FIX_FILE if file else FIX_SERVER)
    detail = f"{name} answers." if paired else f"{name} is new, and the first start sets it up."
    return db, paired, Finding("database", "ok", detail)


def _check_writable(file: Path) -> None:
    reason = why_unwritable(file.parent)
    if not reason and file.exists() and not os.access(file, os.R_OK | os.W_OK):
        reason = "this user may not write to it"
    if reason:
        raise UnavailableError("database_unavailable", f"The database {file} cannot be used: {reason}.")


def _open_read_only(file: Path) -> sqlite3.Connection:
    """Open a SQLite database without creating any file.

    If there is no write-ahead log, nobody has the database open. It is then opened as immutable, because an
    ordinary reader would leave a log behind.
    """
    mode = "mode=ro" if Path(f"{file.resolve()}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{file.as_uri()}?{mode}", uri=True, check_same_thread=False)


def _is_paired(db: Transaction) -> bool:
    """Return whether the database is paired with a store. Raise if it is damaged or too new."""
    connection = db.connection()
    if connection.dialect.name == "sqlite" and (result := db.scalar(text("PRAGMA quick_check(1)"))) != "ok":
        raise UnavailableError("database_unavailable", f"The database is damaged: {result.splitlines()[-1]}.")
    if not (revision := MigrationContext.configure(connection).get_current_revision()):
        return False
    if revision not in {script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()}:
        raise ConflictError("database_too_new", "was written by a newer sandboxd, or another program.")
    return bool(db.scalar(select(InstallationRow.paired)))


def _check_store(store: Store, db: Database | None, paired: bool) -> Finding:
    if store.folder and (reason := why_unwritable(store.folder)):
        return Finding("store", "fault", f"The store {store.url} cannot be used: {reason}.", FIX_FOLDER)
    if not paired and _is_absent(store):
        if not db:
            detail = f"{store.url} is absent. Only the database knows if it is new."
            return Finding("store", "skipped", detail)
        return Finding("store", "ok", f"The first start makes {store.url}.")
    if not db:
        return Finding("store", "ok", f"{store.url} answers.")
    repository = Repository(store, db)
    if paired:
        pair(repository, create=False)
        check_not_behind(repository)
        return Finding("store", "ok", f"{store.url} answers, and belongs to this database.")
    if repository.read_identity() or repository.ids(SandboxRecord):
        detail = f"The store {store.url} is in use, but the database is new."
        return Finding("store", "fault", detail, f"Check SANDBOXD_DATABASE_URL. {RECOVER}")
    return Finding("store", "ok", f"{store.url} answers, and is empty.")


def _is_absent(store: Store) -> bool:
    if store.folder:
        return not store.folder.exists()
    try:
        next(store.list(SandboxRecord.folder), None)
    except UnavailableError as error:
        if "(NoSuchBucket)" not in error.detail:
            raise
        return True
    return False
