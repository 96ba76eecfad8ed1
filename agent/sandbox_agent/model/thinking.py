"""Removes from a request the thinking blocks that the API would refuse.

A thinking block is signed against the system prompt, the tools and all messages before it. We store a hash of
these with each reply, called its basis, and send the block only while what precedes it has the same hash.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]


def signature_of(block: Mapping[str, Any]) -> str | None:
    """Return a short hash that identifies a thinking block, or None for any other kind of block."""
    if block.get("type") not in ("thinking", "redacted_thinking"):
        return None
    return _chain_hash("", block.get("signature") or block.get("data"))


class Filtered(NamedTuple):
    """A request's messages without their invalid thinking."""

    messages: list[Json]
    basis: str
    """The basis of the reply to these messages."""
    dropped: list[str]
    """The signatures of the removed blocks, except those that an earlier reply has recorded as dropped."""


class _Cached(NamedTuple):
    original: Json
    sent: Json | None
    basis: str
    dropped: list[str]


class ThinkingFilter:
    """Filters each request of a run. It caches its work, so only the messages that are new are hashed."""

    def __init__(self) -> None:
        self._prefix_hash = ""
        self._cache: list[_Cached] = []

    def filter(self, prefix: object, messages: Sequence[Json], thinking_bases: Mapping[str, str]) -> Filtered:
        """Filter `messages`. `prefix` is the system prompt and tools; `thinking_bases` is by signature."""
        prefix_hash, reused = _chain_hash("", prefix), 0
        if prefix_hash == self._prefix_hash:
            for message, cached in zip(messages, self._cache, strict=False):
                if message is not cached.original:
                    break
                reused += 1
        self._prefix_hash = prefix_hash
        del self._cache[reused:]
        basis = self._cache[-1].basis if self._cache else prefix_hash
        for message in messages[reused:]:
            sent, dropped = _without_invalid(message, basis, thinking_bases)
            basis = _chain_hash(basis, sent) if sent else basis
            self._cache.append(_Cached(message, sent, basis, dropped))
        dropped = [name for cached in self._cache for name in cached.dropped if name in thinking_bases]
        return Filtered([cached.sent for cached in self._cache if cached.sent], basis, dropped)


def _without_invalid(message: Json, basis: str, bases: Mapping[str, str]) -> tuple[Json | None, list[str]]:
    """Return the message without its invalid thinking, or None if nothing is left, and what was dropped."""
    if message["role"] != "assistant" or isinstance(message["content"], str):
        return message, []
    valid, dropped = [], []
    for block in message["content"]:
        if (signature := signature_of(block)) and bases.get(signature) != basis:
            dropped.append(signature)
        else:
            valid.append(block)
    return (message | {"content": valid} if valid else None), dropped


def _chain_hash(digest: str, part: object) -> str:
    return hashlib.sha256(f"{digest}{json.dumps(part, sort_keys=True)}".encode()).hexdigest()[:32]
