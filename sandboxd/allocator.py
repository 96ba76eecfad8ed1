"""Tuning the daemon's memory. Of the C libraries, only glibc needs help to return freed memory."""

import asyncio
import ctypes
import gc
import platform

M_ARENA_MAX = -8
TRIM_SECONDS = 5

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """Use one heap for all threads. By default each thread has its own, which never shrinks."""
    if _libc:
        _libc.mallopt(M_ARENA_MAX, 1)


def freeze_gc() -> None:
    """Exempt the objects loaded so far from Python's collector, which would stall all calls to scan them."""
    gc.set_threshold(700)  # Python's default, which the command line raises in order to start quickly
    gc.collect()
    gc.freeze()


async def trim_forever() -> None:
    """Release free pages in the middle of the heap, which glibc would otherwise hold on to."""
    while _libc:
        await asyncio.sleep(TRIM_SECONDS)
        _libc.malloc_trim(0)
