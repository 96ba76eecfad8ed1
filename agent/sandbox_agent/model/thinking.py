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
    return _chain_hash("", block.get("signature") or block.get("data"))


class Filtered(NamedTuple):
    messages: list[Json]
    basis: str
    """Of the reply to come."""
    dropped: list[str]


class ThinkingFilter:
    """Remembers its last work, so that a request which extends the one before costs only its new part."""

    def __init__(self) -> None:
        self._prefix_hash = ""
        self._cache: list[tuple[Json, Json | None, str, list[str]]] = []

    def filter(self, prefix: object, messages: Sequence[Json], thinking_bases: Mapping[str, str]) -> Filtered:
        prefix_hash, reused = _chain_hash("", prefix), 0
        if prefix_hash == self._prefix_hash:
            while (
                reused < min(len(messages), len(self._cache)) and messages[reused] is self._cache[reused][0]
            ):
                reused += 1
        self._prefix_hash = prefix_hash
        del self._cache[reused:]
        basis = self._cache[-1][2] if self._cache else prefix_hash
        for message in messages[reused:]:
            sent, dropped = _without_invalid(message, basis, thinking_bases)
            basis = _chain_hash(basis, sent) if sent else basis
            self._cache.append((message, sent, basis, dropped))
        lost = [
            signature for *_, dropped in self._cache for signature in dropped if signature in thinking_bases
        ]
        return Filtered([sent for _, sent, _, _ in self._cache if sent], basis, lost)


def _without_invalid(
    message: Json, basis: str, thinking_bases: Mapping[str, str]
) -> tuple[Json | None, list[str]]:
    if message["role"] != "assistant" or isinstance(message["content"], str):
        return message, []
    valid, dropped = [], []
    for block in message["content"]:
        if (signature := signature_of(block)) and thinking_bases.get(signature) != basis:
            dropped.append(signature)
        else:
            valid.append(block)
    return (message | {"content": valid} if valid else None), dropped


def _chain_hash(digest: str, part: object) -> str:
    return hashlib.sha256(f"{digest}{json.dumps(part, sort_keys=True)}".encode()).hexdigest()[:32]
