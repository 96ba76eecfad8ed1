"""Tunes the guest's heap: freed memory is reused during calls, and returned to the kernel afterwards."""

import asyncio
import gc

from .users import libc

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
QUIET_SECONDS = 1


class Heap:
    def __init__(self) -> None:
        """Make malloc hold on to freed memory.

        Otherwise each message of a transfer gets new pages from the kernel, which costs more than filling
        them.
        """
        for option, value in ((M_TRIM_THRESHOLD, 4 << 20), (M_MMAP_THRESHOLD, 2 << 20), (M_ARENA_MAX, 1)):
            libc.mallopt(option, value)
        gc.freeze()  # so that collections skip the objects made at start-up
        self._timer: asyncio.TimerHandle | None = None

    def trim_when_quiet(self) -> None:
        """Schedule `trim` for when no call has ended for QUIET_SECONDS."""
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, trim)


def trim() -> None:
    """Return free memory to the kernel."""
    gc.collect()  # also empties Python's free lists
    libc.malloc_trim(0)
