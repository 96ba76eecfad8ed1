"""Making glibc give back what a snapshot needed only for a while. Other C libraries need no telling."""

import ctypes
import platform

M_ARENA_MAX = -8

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """By default each thread has a heap of its own, and keeps the most that it ever used."""
    if _libc:
        _libc.mallopt(M_ARENA_MAX, 1)


def trim() -> None:
    if _libc:
        _libc.malloc_trim(0)
