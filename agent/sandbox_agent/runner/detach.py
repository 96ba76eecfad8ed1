"""Leaving a run as a kill would: its commands go on, and the next process takes the turn up."""

import asyncio
from contextvars import ContextVar

when_set: ContextVar[asyncio.Event | None] = ContextVar("leaving", default=None)


def is_leaving() -> bool:
    """Whether a cancellation means that, and not the end of the turn."""
    return bool((event := when_set.get()) and event.is_set())
