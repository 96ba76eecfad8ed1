"""What the sandbox uses at this moment."""

import asyncio
import time

from .protocol.wire import Channel, Json
from .state.quota import Disk
from .system import cgroup, pids

SAMPLE_SECONDS = 0.2


class Stats:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._walk: asyncio.Task[int] | None = None

    async def read(self, channel: Channel, request: Json) -> Json:
        if not self._walk or self._walk.done():
            self._walk = asyncio.create_task(self._disk.figure())
        disk = await asyncio.shield(self._walk)  # or one that takes longer than its callers wait never ends
        began, before = time.monotonic(), cgroup.user_cpu_seconds()
        await asyncio.sleep(SAMPLE_SECONDS)
        return {
            "cpu": max(0, cgroup.user_cpu_seconds() - before) / (time.monotonic() - began),
            "cpu_seconds": cgroup.cpu_seconds(),
            "memory_bytes": cgroup.memory_used(),
            "peak_memory_bytes": cgroup.peak_memory(),
            "disk_bytes": disk,
            "processes": len(pids.user_processes()),
        }
