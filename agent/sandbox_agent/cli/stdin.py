"""Reads what is piped to `run`, and what is typed during a turn of `chat`."""

import os
import select
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..attachments import MAX_ATTACHMENT_BYTES, Attachment
from ..errors import AgentError
from .screen import Screen

PIPE_TIMEOUT = 2  # seconds. Some programs leave a pipe open that they never write to


def read_piped(screen: Screen, *, wait: bool) -> list[Attachment]:
    """Return what is piped in, if anything. Unless `wait`, give up if nothing comes soon."""
    if not wait:
        if not sys.stdin or sys.stdin.isatty():
            return []
        if not select.select([sys.stdin], [], [], PIPE_TIMEOUT)[0]:
            screen.line(
                "Nothing came on standard input, so it is not read. `--attach -` waits for it.", "yellow"
            )
            return []
    data = sys.stdin.buffer.read(MAX_ATTACHMENT_BYTES + 1)
    return [Attachment("stdin", data)] if data else []


@contextmanager
def steering(steer: Callable[[str], None], unsent: deque[str]) -> Iterator[None]:
    """Pass each typed line to `steer`. Slash commands, and lines that it refuses, stay in `unsent`."""
    ended = threading.Event()

    def read() -> None:
        while not ended.is_set():
            if select.select([sys.stdin], [], [], 0.05)[0]:
                if not (data := os.read(sys.stdin.fileno(), 1 << 16)):
                    return
                unsent.extend(filter(str.strip, data.decode(errors="replace").splitlines()))
            if unsent and not is_command(unsent[0]):
                with suppress(AgentError):  # the turn may not be stored yet
                    steer(unsent[0])
                    unsent.popleft()

    (thread := threading.Thread(target=read, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def is_command(line: str) -> bool:
    first = line.split()[0]
    return first.startswith("/") and first[1:].isalpha()
