"""The guest's log of its own unexpected exceptions, held in memory until the daemon reads it."""

import asyncio
import logging
import os
import sys
import threading
import traceback
from collections import deque
from contextlib import suppress
from typing import Any

from ..protocol.layout import LOCAL
from ..protocol.wire import MAX_FAILURE_LENGTH, MAX_FAILURES, Channel, Json, LinkLost, Refusal

CRASH_FILE = f"{LOCAL}/crash"

log = logging.getLogger("guest")


class FailureLog(logging.Handler):
    """Collects every logged error, and every exception that ends a task, a callback or a thread."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self._entries: deque[str] = deque()
        self._dropped = 0
        self._arrived = asyncio.Event()
        loop = self._loop = asyncio.get_running_loop()
        self._reader: Channel | None = None
        logging.getLogger().addHandler(self)
        loop.set_task_factory(_create_logged_task)
        loop.set_exception_handler(lambda _, event: log.error("A callback", exc_info=event.get("exception")))
        threading.excepthook = lambda event: log.error("A thread", exc_info=event.exc_value)
        sys.unraisablehook = lambda event: log.error("A finalizer", exc_info=event.exc_value)
        with suppress(FileNotFoundError), open(CRASH_FILE, errors="replace") as file:
            self._add(file.read(MAX_FAILURE_LENGTH))
            os.unlink(CRASH_FILE)

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        self._loop.call_soon_threadsafe(self._add, _format_entry(record.getMessage(), error))

    async def read(self, channel: Channel, request: Json) -> Json:
        """Stream the entries. Each is sent once, to the daemon that asked last."""
        self._reader = channel
        self._arrived.set()  # wakes an earlier reader, which then returns
        while self._reader is channel:
            if self._entries:
                await channel.send(self._entries.popleft().encode(errors="replace"))
            elif self._dropped:
                self._add(f"{self._dropped} more entries were dropped, because the log was full")
                self._dropped = 0
            else:
                self._arrived.clear()
                await self._arrived.wait()
        return {}

    def _add(self, entry: str) -> None:
        if len(self._entries) < MAX_FAILURES:  # the first failures are the likeliest cause of the rest
            self._entries.append(entry)
        else:
            self._dropped += 1
        self._arrived.set()


def record_crash(error: BaseException) -> None:
    """Save a fatal error to a file. If the container starts again, the new guest logs it."""
    with open(CRASH_FILE, "w") as file:
        file.write(_format_entry("The previous guest", error))


def describe(error: BaseException) -> str:
    """Name an exception without its own text, which may quote a command or a secret."""
    reason = getattr(error, "strerror", None)
    return type(error).__name__ + (f" ({reason})" if reason else "")


def _format_entry(subject: str, error: BaseException | None) -> str:
    if not error:
        return f"{subject} failed"[:MAX_FAILURE_LENGTH]
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    locations = (f"{os.path.basename(frame.f_code.co_filename)}:{line}" for frame, line in frames)
    return f"{subject} failed with {describe(error)} at {' < '.join(locations)}"[:MAX_FAILURE_LENGTH]


def _create_logged_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """Create a task whose exception is logged at once.

    asyncio reports a task's exception only when the task is freed, which may be never.
    """
    task = asyncio.Task(coroutine, loop=loop, **options)
    task.add_done_callback(_log_task_error)
    return task


def _log_task_error(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, Refusal | LinkLost):
        log.error("A background task", exc_info=error)
