"""A store in a folder on this machine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...errors import UnavailableError

TEMPORARY_SUFFIX = ".sandboxd-draft"


class FolderStore:
    """Stores each object as a file. A write goes to a temporary file in `drafts/`, and is then renamed."""

    def __init__(self, root: Path) -> None:
        self.url = str(root)
        self.folder: Path | None = root
        self._root = root

    def create(self) -> None:
        with self._translate_errors():
            self._root.mkdir(0o700, parents=True, exist_ok=True)

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes | None:
        with self._translate_errors():
            try:
                with open(self._root / key, "rb") as file:
                    file.seek(start)
                    return file.read(length)
            except FileNotFoundError:
                self._root.stat()  # raises if the whole store is missing
                return None

    def put(self, key: str, data: bytes) -> None:
        path = self._root / key
        with self._translate_errors():
            for folder in (*reversed(Path(key).parents[:-1]), Path("drafts")):
                with suppress(FileExistsError):
                    (self._root / folder).mkdir()  # never the root: its disk may be unmounted
                    _sync_directory((self._root / folder).parent)
            fd, temporary = tempfile.mkstemp(TEMPORARY_SUFFIX, dir=self._root / "drafts")
            try:
                with open(fd, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(fd)
                os.replace(temporary, path)
            except OSError:
                os.unlink(temporary)
                raise
            _sync_directory(path.parent)

    def delete(self, key: str) -> None:
        with self._translate_errors():
            try:
                (self._root / key).unlink()
                _sync_directory((self._root / key).parent)
            except FileNotFoundError:
                self._root.stat()  # raises if the whole store is missing

    def list(self, folder: str) -> Iterator[tuple[str, int]]:
        with self._translate_errors():
            if folder not in os.listdir(self._root):
                return
            pending = [folder]
            for parent in pending:
                for entry in list(os.scandir(self._root / parent)):
                    if entry.is_dir():
                        pending.append(f"{parent}/{entry.name}")
                    elif not entry.name.startswith("."):  # such as .DS_Store
                        with suppress(FileNotFoundError):
                            yield f"{parent}/{entry.name}", entry.stat().st_size

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn any OSError into the error `store_unavailable`."""
        try:
            yield
        except OSError as error:
            detail = f"The store {self.url} cannot be used: {error.strerror}."
            raise UnavailableError("store_unavailable", detail) from error


def _sync_directory(folder: Path) -> None:
    """Flush a directory, so that the creation, renaming or deletion of its entries is durable."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
