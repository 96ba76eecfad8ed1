"""Moving a container's pids to a random range, so that a stale pid file names no live process.

Every container counts its pids from 1. A pid file from an earlier session would therefore often name a live
process, and its program would refuse to start. Setting the counter needs a privilege, so we use up pids.
"""

import asyncio
import ctypes
import os
from functools import cache

from .users import libc

LOWEST, SPREAD = 128, 2048
BATCH = 8  # threads at once, few enough for the lowest limit on pids


async def skip_pids() -> None:
    """Use up a random number of pids. Only the first call does so, and later calls wait for it."""
    await asyncio.shield(_start_skipping())


@cache
def _start_skipping() -> asyncio.Task[None]:
    return asyncio.create_task(_skip(LOWEST + int.from_bytes(os.urandom(2)) % SPREAD))


async def _skip(count: int) -> None:
    threads = [ctypes.c_ulong() for _ in range(BATCH)]
    for remaining in range(count, 0, -BATCH):
        batch = threads[:remaining]
        started = [t for t in batch if libc.pthread_create(ctypes.byref(t), None, libc.getpid, None) == 0]
        for thread in started:
            libc.pthread_join(thread, None)
        await asyncio.sleep(0)
