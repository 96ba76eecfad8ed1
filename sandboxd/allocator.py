"""Giving back what was needed only for a while. Of C libraries, only glibc needs telling."""

import asyncio
import ctypes
import gc
import platform

M_ARENA_MAX = -8
TRIM_SECONDS = 5

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """By default each thread has a heap of its own, and keeps the most that it ever used."""
    if _libc:
        _libc.mallopt(M_ARENA_MAX, 1)


def settle() -> None:
    """What is loaded by now lasts, so no collection need look at it again, and pause every call meanwhile."""
    gc.collect()
    gc.freeze()


async def trim_forever() -> None:
    """Freed memory in the midst of the heap stays with the process otherwise."""
    while _libc:
        await asyncio.sleep(TRIM_SECONDS)
        _libc.malloc_trim(0)
