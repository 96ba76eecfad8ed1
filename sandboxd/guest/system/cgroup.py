"""Reads the container's resource counters from cgroup v1 or v2. A hidden counter reads as None.

A rootless engine may give the container no cgroup. CPU and memory are then summed over its processes.
"""

import os
import time
from functools import cache

from ..protocol.layout import NO_CGROUP
from . import pids

HAS_CGROUP = not os.environ.get(NO_CGROUP)  # without one, /sys/fs/cgroup shows the host's figures


def oom_kills() -> int:
    return _read("memory.events", "oom_kill") or _read("memory/memory.oom_control", "oom_kill") or 0


def oom_kills_all() -> bool:
    """Whether the kernel kills every process in the container when one runs out of memory."""
    return _read("memory.oom.group") == 1


def cpu_seconds() -> float:
    if not HAS_CGROUP:
        ended, running = os.times(), sum(process.cpu_seconds for process in pids.user_processes())
        return time.process_time() + ended.children_user + ended.children_system + running
    if (microseconds := _read("cpu.stat", "usage_usec")) is not None:
        return microseconds / 1e6
    return (_read("cpuacct/cpuacct.usage") or 0) / 1e9


def user_cpu_seconds() -> float:
    """Return the container's CPU time without the guest's own."""
    return cpu_seconds() - time.process_time()


def memory_used() -> int:
    """Return the memory in use as `docker stats` counts it: without the inactive file cache."""
    if not HAS_CGROUP:
        return pids.resident_bytes()
    total = _read("memory.current") or _read("memory/memory.usage_in_bytes") or 0
    cache = _read("memory.stat", "inactive_file") or _read("memory/memory.stat", "total_inactive_file") or 0
    return max(0, total - cache)


def peak_memory() -> int | None:
    return _read("memory.peak") or _read("memory/memory.max_usage_in_bytes")


def memory_limit() -> int | None:
    return _read("memory.max") or _read("memory/memory.limit_in_bytes")


def memory_share(divisor: int) -> int:
    """Return the memory limit divided by `divisor`. Without a limit, the result is larger than any need."""
    return (memory_limit() or 1 << 40) // divisor


def memory_left() -> int | None:
    """Return the memory left below the limit, counting caches as free, or None if there is no limit."""
    limit = memory_limit()
    return limit and limit - memory_held()


def memory_held() -> int:
    """Return the memory that the kernel can reclaim only by killing a process."""
    return sum(
        _read("memory.stat", v2_key) or _read("memory/memory.stat", v1_key) or 0
        for v2_key, v1_key in (("anon", "total_rss"), ("shmem", "total_shmem"))
    )


def machine_memory() -> tuple[int, int]:
    """Return the machine's total memory, and how much of it new work could get."""
    with open("/proc/meminfo") as file:
        figures = {words[0]: int(words[1]) << 10 for words in map(str.split, file)}
    return figures["MemTotal:"], figures["MemAvailable:"]


def free_pids() -> int | None:
    for folder in ("", "pids/"):
        if limit := _read(f"{folder}pids.max"):
            return limit - (_read(f"{folder}pids.current") or 0)
    return None


@cache
def _open(name: str) -> int | None:
    try:
        return os.open(f"/sys/fs/cgroup/{name}", os.O_RDONLY) if HAS_CGROUP else None
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def _read(name: str, key: str | None = None) -> int | None:
    if (fd := _open(name)) is None:
        return None
    words = os.pread(fd, 4096, 0).decode().split()
    value = dict(zip(words[::2], words[1::2], strict=False)).get(key, "") if key else words[0]
    return int(value) if value.isdecimal() else None
