"""Files that go to the model: with a prompt, as a tool's result, or through `sandbox view`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .errors import AgentError

MAX_ATTACHMENTS = 20
MAX_ATTACHMENT_BYTES = 100 << 20


@dataclass(frozen=True)
class Attachment:
    """A file that is given with a prompt, or that a custom tool returns."""

    name: str
    data: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.data, bytes)):
            raise AgentError("An Attachment takes a file's name as text, and its content as bytes.")
        if len(self.data) > MAX_ATTACHMENT_BYTES:
            limit = MAX_ATTACHMENT_BYTES >> 20
            raise AgentError(f"{self.name} is over {limit} MiB. Copy it into the sandbox with `sandboxd cp`.")


Attachments = Sequence[Attachment | str | os.PathLike[str]]


def load(given: Attachments) -> list[Attachment]:
    """Read the files that are given by path, and give all of them distinct names that are safe in a path."""
    items = [given] if isinstance(given, Attachment | str | os.PathLike) else given
    if len(items) > MAX_ATTACHMENTS:
        raise AgentError(f"A message may have {MAX_ATTACHMENTS} attachments. Put more in an archive.")
    loaded: dict[str, bytes] = {}
    for item in (item if isinstance(item, Attachment) else _read(Path(item)) for item in items):
        last_part = re.split(r"[/\\]", item.name)[-1].encode(errors="replace")[-200:].decode(errors="ignore")
        name = base = re.sub(r"[\x00-\x1f\x7f]|^\.{0,2}$", "_", last_part)
        while name in loaded:
            name = f"{len(loaded) + 1}-{base}" if name == base else f"_{name}"
        loaded[name] = item.data
    return [Attachment(name, data) for name, data in loaded.items()]


def _read(path: Path) -> Attachment:
    try:
        with path.expanduser().open("rb") as file:
            return Attachment(path.name, file.read(MAX_ATTACHMENT_BYTES + 1))
    except (OSError, ValueError) as error:
        raise AgentError(f"Cannot attach {path}: {getattr(error, 'strerror', error)}.") from error
