"""Keeping freed memory while calls come, and giving it back after them."""

import asyncio
import gc

from .users import libc

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
QUIET_SECONDS = 1


class Heap:
    def __init__(self) -> None:
        # Or each message of a transfer gets new pages from the kernel, which costs more than to fill them.
        for option, value in ((M_TRIM_THRESHOLD, 4 << 20), (M_MMAP_THRESHOLD, 2 << 20), (M_ARENA_MAX, 1)):
            libc.mallopt(option, value)
        gc.freeze()  # so that a collection has only what calls left to look at
        self._timer: asyncio.TimerHandle | None = None

    def trim_when_quiet(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, trim)


def trim() -> None:
    gc.collect()  # which also empties Python's lists of spare objects
    libc.malloc_trim(0)
