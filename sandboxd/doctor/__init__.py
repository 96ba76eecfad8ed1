"""The checks of `sandboxd doctor`: whether a daemon could run with these settings.

The checks take no lock and leave nothing behind, so they can run beside a daemon.
"""

from collections.abc import Iterator

from ..config import Config
from . import containers, folders, service, storage
from .findings import Finding as Finding


def examine(config: Config) -> Iterator[Finding]:
    """Run every check, and yield each finding as soon as it is known."""
    yield folders.check_data_folder(config.data_dir)
    engine_folder = yield from containers.check(config)
    store_folder = yield from storage.check(config)
    yield folders.check_disk([config.data_dir, store_folder, engine_folder], config.min_free_mb)
    yield service.check(config)
