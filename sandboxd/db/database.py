"""The connection to SQLite or PostgreSQL: transactions, migrations, and the lock on the database."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event, exc, func, make_url, select
from sqlalchemy.orm import Session, sessionmaker

from .. import poolers
from ..errors import ConflictError, InvalidRequestError, UnavailableError
from ..threads import Threads
from .lease import Lease

P = ParamSpec("P")
T = TypeVar("T")
Transaction = Session

LOCK = int.from_bytes(b"sandboxd")

_HERE = Path(__file__).parent
MIGRATIONS = _HERE / "migrations" if (_HERE / "migrations").is_dir() else _HERE.parents[1] / "migrations"


def before_commit(db: Transaction, step: Callable[[], None]) -> None:
    """Have a step run after all the transaction's other statements."""
    db.info.setdefault("last_steps", []).append(step)


class Database:
    def __init__(self, url: str | URL, lease_seconds: float | None = None) -> None:
        """Give `lease_seconds` to share the database with other daemons."""
        try:
            url = make_url(url)
            if url.drivername in ("postgres", "postgresql"):
                query = {"connect_timeout": "10", "client_encoding": "utf8", **url.query}
                url = url.set(drivername="postgresql+psycopg", query=query)
            if isinstance(password := url.query.get("password"), str):  # errors would show the query
                url = url.set(username=url.username or "", password=password)
                url = url.difference_update_query(["password"])
            self._is_sqlite = url.get_backend_name() == "sqlite"
            if not (url.database if self._is_sqlite else url.get_backend_name() == "postgresql"):
                raise ValueError("it must name a SQLite file or a PostgreSQL database")
            # SQLite's cache would hold megabytes of statements with thousands of ids, which never recur.
            extra = {"connect_args": {"cached_statements": 0}} if self._is_sqlite else {"pool_pre_ping": True}
            self.engine = create_engine(url, pool_size=8, max_overflow=32, **extra)
        except (exc.ArgumentError, ValueError, TypeError, ImportError) as error:
            detail = f"SANDBOXD_DATABASE_URL is not usable: {error}"
            raise InvalidRequestError("invalid_config", detail) from error
        if self._is_sqlite:
            event.listen(self.engine, "connect", _tune_sqlite)
        self.lease = Lease(self.engine, lease_seconds) if lease_seconds else None
        if lease_seconds:
            event.listen(self.engine, "connect", partial(_limit_stalls, lease_seconds))
        self._claim: Connection | None = None
        self._lock: int | None = None
        self._pooler_checked = False
        self._transactions = sessionmaker(self.engine, expire_on_commit=False)
        self._threads = Threads("database", 8)

    def run(self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` in a transaction of its own, on this thread."""
        with self._translate_errors(), self._transactions.begin() as transaction:
            result = query(transaction, *args, **kwargs)
            if self.lease:
                transaction.flush()
                self.lease.fence(transaction.connection())
            for step in transaction.info.get("last_steps", ()):
                transaction.flush()
                step()
            return result

    def run_unfenced(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `run`, but commits even if this daemon has lost its lease. The query must be harmless then."""
        with self._translate_errors(), self._transactions.begin() as transaction:
            return query(transaction, *args, **kwargs)

    async def __call__(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._threads(lambda: self.run(query, *args, **kwargs))

    def claim(self) -> None:
        """Lock the database against other daemons, even those with another data folder.

        PostgreSQL's lock ends with its connection, so this is called again before work that needs the lock.
        """
        if not (self._claim_file() if self._is_sqlite else self._claim_server()):
            detail = f"Another sandboxd is using the database {self.engine.url}."
            raise ConflictError("already_running", detail)

    def _claim_file(self) -> bool:
        try:
            path = f"{self.engine.url.database}.lock"
            self._lock = self._lock or os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            detail = f"The database {self.engine.url} cannot be used: {error.strerror}."
            raise UnavailableError("database_unavailable", detail) from error
        return True

    def check_pooler(self) -> None:
        """Refuse a connection pooler that shares sessions between clients, which breaks advisory locks."""
        if self._is_sqlite or self._pooler_checked:
            return
        with self._translate_errors():
            if poolers.shares_sessions(self.engine.url):
                detail = f"The database {self.engine.url} {poolers.ADVICE}"
                raise InvalidRequestError("invalid_config", detail)
        self._pooler_checked = True

    def _claim_server(self) -> bool:
        self.check_pooler()
        if self.lease:
            return self.lease.take(LOCK)
        with self._translate_errors():
            if self._claim:
                with suppress(exc.DBAPIError):
                    self._claim.execute(select(1))
                    return True
                self._claim.close()
                self._claim = None  # the server may still be down
            self._claim = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            if not self._claim.scalar(select(func.pg_try_advisory_lock(LOCK))):
                self._claim.close()
                self._claim = None
        return self._claim is not None

    def migrate(self) -> None:
        def upgrade(transaction: Transaction) -> None:
            connection = transaction.connection()
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each statement
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

        try:
            self.run(upgrade)
        except CommandError as error:
            detail = f"The database {self.engine.url} was written by a newer sandboxd, or another program."
            raise ConflictError("database_too_new", f"{detail} {error}") from error

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            detail = f"The database {self.engine.url} cannot be used: {cause}"
            raise UnavailableError("database_unavailable", detail) from error


def _limit_stalls(seconds: float, connection: Any, _: object) -> None:
    """Time out idle transactions, so that a stalled daemon cannot hold row locks for ever."""
    connection.execute(f"SET idle_in_transaction_session_timeout = {round(seconds * 1000)}")
    connection.commit()


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in ("busy_timeout=60000", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")
