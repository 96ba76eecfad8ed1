"""Leaving a run as a kill would: its commands go on, and the next process takes the turn up."""

import asyncio
from contextvars import ContextVar

detach_event: ContextVar[asyncio.Event | None] = ContextVar("leaving", default=None)


def is_detaching() -> bool:
    """Whether a cancellation means that, and not the end of the turn."""
    return bool((event := detach_event.get()) and event.is_set())
