"""Opens the configured database and store, for the daemon or for commands that run without a daemon."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL

from .config import Config
from .db import Database
from .errors import ConflictError, InvalidRequestError
from .snapshots.cache import PackCache
from .snapshots.repository import Repository
from .snapshots.space import update_ballast
from .snapshots.stores import open_store


@contextmanager
def open_installation(config: Config, lease_seconds: float | None = None) -> Iterator[Repository]:
    """Lock the data folder, and yield the repository. The database is not contacted until `connect`."""
    with _lock_folder(config.data_dir):
        store = open_store(config.store_url, config.data_dir)
        update_ballast(config.data_dir, only_release=True)  # SQLite needs room even to open
        db = Database(database_url(config), lease_seconds)
        cache = None if store.folder else PackCache(store, config.data_dir / "cache", config.cache_mb << 20)
        yield Repository(store, db, cache)


def database_url(config: Config) -> str | URL:
    return config.database_url or URL.create("sqlite", database=str(config.data_dir / "sandboxd.db"))


def connect(repository: Repository) -> None:
    """Claim the database for this process, and apply its migrations."""
    update_ballast(repository.store.folder, only_release=True)
    repository.db.claim()
    repository.db.migrate()


@contextmanager
def _lock_folder(data_dir: Path) -> Iterator[None]:
    """Lock the data folder. The kernel releases the lock when the process ends, even after a crash."""
    try:
        data_dir.mkdir(0o700, parents=True, exist_ok=True)
        lock = (data_dir / "lock").open("a")
    except OSError as error:
        detail = f"The data folder {data_dir} cannot be used: {error.strerror}. Set SANDBOXD_DATA_DIR."
        raise InvalidRequestError("invalid_config", detail) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            detail = f"Another sandboxd is using the data folder {data_dir}."
            raise ConflictError("already_running", f"{detail} Stop it, or set SANDBOXD_DATA_DIR.") from None
        yield
