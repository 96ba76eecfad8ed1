"""A file's metadata: short texts by key, stored as extended attributes, which snapshots keep."""

import os
from contextlib import suppress

from ..protocol.layout import MAX_METADATA

PREFIX = "user.sandboxd."


def read(path: str) -> dict[str, str]:
    """Return the metadata. Programs can set these attributes too, so what exceeds the limit is left out."""
    found, room = {}, MAX_METADATA
    with suppress(OSError):
        for name in _names(path):
            key, value = name.removeprefix(PREFIX), os.getxattr(path, name).decode("latin-1")
            if (
                (room := room - len(key + value)) >= 0
                and (key + value).isascii()
                and (key + value).isprintable()
            ):
                found[key] = value
    return found


def replace(fd: int, metadata: dict[str, str]) -> None:
    for name in _names(fd):
        os.removexattr(fd, name)
    for key, value in metadata.items():
        os.setxattr(fd, PREFIX + key, value.encode())


def _names(file: str | int) -> list[str]:
    with suppress(OSError):  # not every filesystem has extended attributes
        return [name for name in os.listxattr(file) if name.startswith(PREFIX)]
    return []
