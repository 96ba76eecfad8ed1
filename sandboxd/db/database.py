from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, create_engine, event, exc, make_url
from sqlalchemy.orm import Session, sessionmaker

from ..errors import ConflictError, InvalidRequestError, UnavailableError
from ..threads import Threads

P = ParamSpec("P")
T = TypeVar("T")
Transaction = Session

_HERE = Path(__file__).parent
MIGRATIONS = _HERE / "migrations" if (_HERE / "migrations").is_dir() else _HERE.parents[1] / "migrations"


class Database:
    def __init__(self, url: str | URL) -> None:
        try:
            self.engine = create_engine(make_url(url), pool_size=8, max_overflow=32)
        except (exc.ArgumentError, ValueError, TypeError, ImportError) as error:
            raise InvalidRequestError(
                "invalid_config", f"SANDBOXD_DATABASE_URL is not usable: {error}"
            ) from error
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _tune_sqlite)
        self._transactions = sessionmaker(self.engine, expire_on_commit=False)
        self._threads = Threads("database", 8)

    def run(self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `query` in a transaction of its own, on this thread."""
        try:
            with self._transactions.begin() as transaction:
                return query(transaction, *args, **kwargs)
        except (exc.IntegrityError, exc.ProgrammingError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            detail = f"The database {self.engine.url} cannot be used: {cause}"
            raise UnavailableError("database_unavailable", detail) from error

    async def __call__(
        self, query: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._threads(lambda: self.run(query, *args, **kwargs))

    def migrate(self) -> None:
        def upgrade(transaction: Transaction) -> None:
            connection = transaction.connection()
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each statement
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")

        try:
            self.run(upgrade)
        except CommandError as error:
            detail = (
                f"The database {self.engine.url} was written by a newer sandboxd, or another program. {error}"
            )
            raise ConflictError("database_too_new", detail) from error


def _tune_sqlite(connection: Any, _: object) -> None:
    for pragma in ("busy_timeout=60000", "journal_mode=WAL", "synchronous=FULL"):
        connection.execute(f"PRAGMA {pragma}")
