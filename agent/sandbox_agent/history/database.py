"""Connects to the database of conversations: migrations, transactions and locks."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event, exc, func, make_url, select

from sandboxd import poolers

from ..errors import ConversationBusyError, StorageError

MIGRATIONS = Path(__file__).parent / "migrations"

_migration_lock = threading.Lock()  # Alembic's context is global


class Database:
    """A SQLite file or a PostgreSQL database, migrated on first use. Its failures raise StorageError."""

    def __init__(self, url: str | URL) -> None:
        try:
            url = make_url(url)
            if url.drivername in ("postgres", "postgresql"):
                query = {"connect_timeout": "10", "client_encoding": "utf8", **url.query}
                url = url.set(drivername="postgresql+psycopg", query=query)
            backend = url.get_backend_name()
            if backend != "postgresql" and (backend != "sqlite" or url.database in (None, "", ":memory:")):
                raise ValueError("it must name a SQLite file or a PostgreSQL database")
            self._file = Path(str(url.database)).absolute() if backend == "sqlite" else None
            # Each run on PostgreSQL holds a connection for its lock, so the pool has no bound.
            self._engine = create_engine(url, max_overflow=-1, pool_pre_ping=not self._file)
        except (exc.ArgumentError, ValueError, TypeError, ImportError) as error:
            raise StorageError(f"The URL of the database for conversations is not usable: {error}") from error
        if self._file:
            event.listen(self._engine, "connect", _tune_sqlite)
        self._migrated = False

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._translate_errors():
            self._ensure_migrated()
            with self._engine.begin() as connection:
                yield connection

    @contextmanager
    def lock(self, conversation: str) -> Iterator[None]:
        """Hold a conversation's lock, or raise ConversationBusyError. A process that dies loses it."""
        busy = f"Conversation {conversation!r} has a run in progress. Wait, or stop it."
        digest = hashlib.sha256(conversation.encode()).digest()[:7]
        with self._translate_errors():
            self._ensure_migrated()
            if self._file:
                lock = FileLock(f"{self._file}.locks/{digest.hex()}", thread_local=False)
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    raise ConversationBusyError(busy) from None
            else:
                connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
                if not connection.scalar(select(func.pg_try_advisory_lock(int.from_bytes(digest)))):
                    connection.close()
                    raise ConversationBusyError(busy)
        try:
            yield
        finally:
            if self._file:
                lock.release()
            else:
                with suppress(exc.DBAPIError), connection:  # a broken connection has lost its lock anyway
                    connection.execute(select(func.pg_advisory_unlock_all()))

    def check_at_start(self) -> None:
        """Refuse an unusable connection pooler now. An unreachable database is reported at its first use."""
        with suppress(exc.DBAPIError):
            self._check_pooler()

    def _check_pooler(self) -> None:
        if not self._file and poolers.shares_sessions(self._engine.url):
            raise StorageError(f"The database for conversations, {self._engine.url}, {poolers.ADVICE}")

    def _ensure_migrated(self) -> None:
        if self._migrated:
            return
        self._check_pooler()
        with _migration_lock:
            if self._file:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with FileLock(f"{self._file}.locks/migration"):
                    if not self._file.exists():  # closing an open file would drop SQLite's locks on it
                        self._file.touch(mode=0o600)
                    self._migrate("BEGIN IMMEDIATE")  # or the driver would commit each statement
            else:
                self._migrate(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'agent')})")
        self._migrated = True

    def _migrate(self, lock_statement: str) -> None:
        with self._engine.begin() as connection:
            connection.exec_driver_sql(lock_statement)
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except CommandError as error:
            message = f"{self._engine.url} was written by a newer version. Upgrade this one."
            raise StorageError(message) from error
        except (exc.DBAPIError, OSError) as error:
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            raise StorageError(f"Cannot keep conversations in {self._engine.url}: {cause}") from error


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in ("busy_timeout=60000", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("lower", 1, lambda text: text and text.lower())  # SQLite's knows only ASCII
