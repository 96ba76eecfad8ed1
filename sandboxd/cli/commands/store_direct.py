"""Runs the `store` commands in this process, without a daemon. Importing this loads the daemon's code."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import NotFoundError
from ...installation import connect, open_installation
from ...models import CollectionReport, RecoveryReport, UsageReport, VerificationReport
from ...snapshots.maintenance import ProgressCallback
from ...snapshots.maintenance.collection import collect
from ...snapshots.maintenance.recovery import recover
from ...snapshots.maintenance.usage import usage
from ...snapshots.maintenance.verification import verify
from ...snapshots.pairing import pair, reclaim
from ...snapshots.repository import Repository
from .serve import load_config


class DirectStore:
    """Offers the same store methods as Client, and also `recover` and `reclaim`."""

    def __init__(self, data_dir: str | None, database_url: str | None, store_url: str | None) -> None:
        self.config = load_config(data_dir=data_dir, database_url=database_url, store_url=store_url)

    def verify_store(self, *, on_progress: ProgressCallback) -> VerificationReport:
        with self._paired() as repository:
            return verify(repository, on_progress)

    def collect_garbage(self, *, dry_run: bool, on_progress: ProgressCallback) -> CollectionReport:
        with self._paired() as repository:
            return collect(repository, on_progress, dry_run=dry_run)

    def store_usage(self, *, on_progress: ProgressCallback) -> UsageReport:
        with self._paired() as repository:
            return usage(repository, on_progress)

    def recover(self, *, on_progress: ProgressCallback) -> RecoveryReport:
        with open_installation(self.config) as repository:
            connect(repository)
            return recover(repository, on_progress)

    def reclaim(self) -> bool:
        with self._existing() as repository:
            return reclaim(repository)

    @contextmanager
    def _paired(self) -> Iterator[Repository]:
        """Open an existing installation, and check that its store and database belong together."""
        with self._existing() as repository:
            pair(repository, create=False)
            yield repository

    @contextmanager
    def _existing(self) -> Iterator[Repository]:
        """Open the installation, without creating its data folder."""
        if not self.config.database_url and not self.config.data_dir.exists():  # opening would create it
            raise NotFoundError(
                "no_database",
                f"There is no data folder {self.config.data_dir}. Set --data-dir or SANDBOXD_DATA_DIR, "
                "or rebuild the database with `sandboxd store recover`.",
            )
        with open_installation(self.config) as repository:
            connect(repository)
            yield repository
