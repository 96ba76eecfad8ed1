"""Sending only the thinking that the API will accept.

A thinking block is signed against the system prompt, the tools and all messages before it. We keep a hash
of those with each reply, its basis, and send the block only while what comes before it hashes the same.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


def signature_of(block: Mapping[str, Any]) -> str | None:
    """A short name for a thinking block. None for any other."""
    if block.get("type") not in ("thinking", "redacted_thinking"):
        return None
    return _extend("", block.get("signature") or block.get("data"))


class Sifted(NamedTuple):
    messages: list[Json]
    basis: str
    """Of the reply to come."""
    dropped: list[str]


class Sieve:
    """Remembers its last work, so that a request which extends the one before costs only its new part."""

    def __init__(self) -> None:
        self._start = ""
        self._done: list[tuple[Json, Json | None, str, list[str]]] = []

    def sift(self, prefix: object, messages: Sequence[Json], bases: Mapping[str, str]) -> Sifted:
        start, same = _extend("", prefix), 0
        if start == self._start:
            while same < min(len(messages), len(self._done)) and messages[same] is self._done[same][0]:
                same += 1
        self._start = start
        del self._done[same:]
        basis = self._done[-1][2] if self._done else start
        for message in messages[same:]:
            sent, dropped = _without_invalid(message, basis, bases)
            basis = _extend(basis, sent) if sent else basis
            self._done.append((message, sent, basis, dropped))
        lost = [signature for *_, dropped in self._done for signature in dropped if signature in bases]
        return Sifted([sent for _, sent, _, _ in self._done if sent], basis, lost)


def _without_invalid(message: Json, basis: str, bases: Mapping[str, str]) -> tuple[Json | None, list[str]]:
    if message["role"] != "assistant" or isinstance(message["content"], str):
        return message, []
    kept, dropped = [], []
    for block in message["content"]:
        if (signature := signature_of(block)) and bases.get(signature) != basis:
            dropped.append(signature)
        else:
            kept.append(block)
    return (message | {"content": kept} if kept else None), dropped


def _extend(digest: str, part: object) -> str:
    return hashlib.sha256(f"{digest}{json.dumps(part, sort_keys=True)}".encode()).hexdigest()[:32]
