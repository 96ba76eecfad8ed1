"""Giving back what a snapshot needed only for a while. Of C libraries, only glibc needs telling."""

import ctypes
import gc
import platform

M_ARENA_MAX = -8

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """By default each thread has a heap of its own, and keeps the most that it ever used."""
    if _libc:
        _libc.mallopt(M_ARENA_MAX, 1)


def settle() -> None:
    """What is loaded by now lasts, so no collection need look at it again, and pause every call meanwhile."""
    gc.collect()
    gc.freeze()


def trim() -> None:
    if _libc:
        _libc.malloc_trim(0)
