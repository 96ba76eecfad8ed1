"""Reads the guest's own files from a snapshot: the command journal and the logs of services.

Root in the sandbox may have changed these files, so they are untrusted.
"""

import json
from contextlib import suppress
from typing import Any

from ..guest.protocol.layout import COMMANDS, SERVICES
from .browse import find
from .contents import file_bytes
from .trees import Entry, Trees

MAX_READ = 16 << 20
MIN_SEGMENT_COST = 32 << 10  # so that MAX_READ also limits the number of segments


def journal(trees: Trees, tree: str) -> dict[str, dict[str, Any]]:
    """Return the latest commands by id, in the order in which they started. Invalid lines are skipped."""
    segments, size = list[Entry](), 0
    for segment in reversed(trees.children(find(trees, tree, "/", COMMANDS, follow=False)[1]).values()):
        if (size := size + max(segment.size, MIN_SEGMENT_COST)) > MAX_READ:
            break
        if segment.is_file:
            segments.append(segment)
    entries = {}
    for segment in reversed(segments):
        for line in b"".join(file_bytes(trees, segment)).splitlines():
            with suppress(ValueError, TypeError, RecursionError):
                key, text = line.decode().split("\t")
                entries[key] = dict(json.loads(text))
    return entries


def service_log(trees: Trees, tree: str, service: str) -> tuple[int, bytes]:
    """Return the offset at which a service's saved log begins, and that log as of the last stop."""
    entry = find(trees, tree, "/", f"{SERVICES}/{service}", follow=False)[1]
    data = b"".join(file_bytes(trees, entry)) if entry and entry.is_file and entry.size < MAX_READ else b""
    return int.from_bytes(data[:8]), data[8:]
