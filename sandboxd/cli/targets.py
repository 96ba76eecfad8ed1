"""Where downloaded bytes go: stdout, or a local file that is never left half written."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .streams import STDOUT, write


def deliver(parts: Iterable[bytes], target: str) -> None:
    if target == "-":
        for part in parts:
            write(STDOUT, part)
        return
    try:
        with _replacing(Path(target)) as file:
            file.writelines(parts)
    except OSError as error:
        error.filename = target  # not the draft's
        raise


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The old content stays until all of the new has arrived."""
    if path.exists() and not path.is_file():  # a device or a pipe is written to, never replaced
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".sandboxd-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode & 0o777)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
