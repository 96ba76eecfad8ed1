"""The lease that lets several daemons share a PostgreSQL database.

A lease is one connection, which holds all of a daemon's advisory locks. When the daemon has been silent for
too long, the server closes the connection and so frees the locks. None of that daemon's transactions commits
afterwards. A lost lease is never taken again: the daemon restarts instead.
"""

import hashlib
import secrets
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine

from ..errors import ConflictError, UnavailableError

if TYPE_CHECKING:
    import psycopg

CHANNEL = "sandboxd"
OLDEST_SERVER = 14  # for idle_session_timeout
HOLDERS = """
    SELECT DISTINCT objid::int FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND granted
    AND mode = %s AND classid = %s
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class Kind(IntEnum):
    """What an advisory lock protects. This is the first half of the lock's key."""

    DAEMON = 0x5B0001
    PLACE = 0x5B0002
    NAME = 0x5B0003
    JOBS = 0x5B0004
    START = 0x5B0005
    MAINTENANCE = 0x5B0006
    RECORDING = 0x5B0007
    SWEEP = 0x5B0008
    EVENTS = 0x5B0009


class LeaseLostError(UnavailableError):
    def __init__(self) -> None:
        detail = "This daemon lost its connection to the database, and is restarting. Try again."
        super().__init__("not_ready", detail, retry_after=1)


def key_of(text: str) -> int:
    """Hash a name to the second half of a lock's key. A collision only makes two names share a lock."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1


def tag_of(key: int) -> str:
    """Return the text that tags the names of a daemon's own containers, such as those of its pool."""
    return f"{key:08x}-"


class Lease:
    """This daemon's lease. The methods block briefly, and raise LeaseLostError once it has ended."""

    def __init__(self, engine: Engine, seconds: float) -> None:
        self.key = secrets.randbits(31)
        self.tag = tag_of(self.key)
        self.seconds = seconds
        self._driver: Any = engine.dialect.loaded_dbapi  # psycopg, which a daemon on SQLite never loads
        self._url = engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        self._connection: psycopg.Connection[Any] | None = None
        self._mutex = threading.Lock()

    def take(self, database_lock: int) -> bool:
        """Connect and take the lease. Returns False if a single daemon holds `database_lock` exclusively."""
        if self._connection:
            return True
        timeout_ms = round(self.seconds * 1000)
        try:
            connection = self._driver.connect(self._url, autocommit=True, tcp_user_timeout=timeout_ms)
        except self._driver.Error as error:
            cause = str(error).splitlines()[0]
            raise UnavailableError("database_unavailable", f"The database cannot be used: {cause}") from error
        if connection.info.server_version < OLDEST_SERVER * 10_000:
            detail = f"Several daemons need PostgreSQL {OLDEST_SERVER} or newer."
            raise ConflictError("invalid_config", detail)
        self._connection = connection
        self._query("SELECT set_config('idle_session_timeout', %s, false)", str(timeout_ms))
        self.lock(Kind.DAEMON, self.key)
        return bool(self._query("SELECT pg_try_advisory_lock_shared(%s)", database_lock)[0])

    def renew(self) -> None:
        self._query("SELECT true")

    def is_held(self) -> bool:
        with suppress(LeaseLostError):
            self.renew()
            return True
        return False

    def join(self, host_id: str) -> None:
        """Check that all daemons have the same `host_id`, or each would think the others' containers lost."""
        self._query("SELECT pg_advisory_lock_shared(%s::int, %s::int)", Kind.PLACE, key_of(host_id))
        if len(self._query(HOLDERS, "ShareLock", Kind.PLACE)) > 1:
            differences = "another engine, namespace, SANDBOXD_TOKEN or SANDBOXD_SECRET_KEY"
            raise ConflictError("already_running", f"Another sandboxd uses this database with {differences}.")

    def fence(self, transaction: Connection) -> None:
        """Fail the transaction if the lease is lost. Must be the transaction's last statement.

        The short timeout makes the server refuse a commit that comes late after this check.
        """
        statement = (
            "SELECT pg_try_advisory_xact_lock_shared(%s::int, %s::int), "
            "set_config('idle_in_transaction_session_timeout', %s, true)"
        )
        values = Kind.DAEMON, self.key, str(round(self.seconds * 500))
        if transaction.exec_driver_sql(statement, values).scalar():  # the lease's own lock is free
            raise LeaseLostError

    def try_lock(self, kind: Kind, key: int = 0) -> bool:
        return bool(self._query("SELECT pg_try_advisory_lock(%s::int, %s::int)", kind, key)[0])

    def lock(self, kind: Kind, key: int = 0) -> None:
        """Wait for a lock. Use this only if others hold that lock no longer than a transaction."""
        self._query("SELECT pg_advisory_lock(%s::int, %s::int)", kind, key)

    def unlock(self, kind: Kind, key: int = 0) -> None:
        self._query("SELECT pg_advisory_unlock(%s::int, %s::int)", kind, key)

    @contextmanager
    def holding(self, kind: Kind) -> Iterator[None]:
        self.lock(kind)
        try:
            yield
        finally:
            self.unlock(kind)

    def held(self, kind: Kind) -> set[int]:
        """Return the keys of the locks of this kind that any daemon holds."""
        return set(self._query(HOLDERS, "ExclusiveLock", kind))

    def announce(self, name: str) -> None:
        """Tell the other daemons that this sandbox may have changed."""
        self._query("SELECT pg_notify(%s, %s)", CHANNEL, f"{self.key} {name}")

    async def announcements(self) -> AsyncIterator[str | None]:
        """Yield the names that other daemons announce. The first item is None: listening has begun."""
        try:
            async with await self._driver.AsyncConnection.connect(
                self._url, autocommit=True, keepalives_idle=30
            ) as listener:
                await listener.execute(f"LISTEN {CHANNEL}")
                yield None
                async for notice in listener.notifies():
                    sender, _, name = notice.payload.partition(" ")
                    if sender != str(self.key):
                        yield name
        except self._driver.Error as error:
            raise LeaseLostError from error

    def _query(self, statement: str, *values: object) -> list[Any]:
        assert self._connection
        try:
            with self._mutex:
                return [row[0] for row in self._connection.execute(statement, values)]
        except self._driver.Error as error:
            self._connection.close()
            raise LeaseLostError from error
