"""What must not pile up: containers, volumes, descriptors and memory."""

import os
import time
from collections import Counter
from contextlib import suppress

import psutil

from sandboxd.allocator import TRIM_SECONDS
from sandboxd.lifecycle.pool import MAX_IMAGES
from sandboxd.runtimes import POOL_PREFIX
from tests.support import images

from .rig import POOL_SIZE

# Connections to the engine, the store and the database are pooled, and a pool may still be filling.
MORE_DESCRIPTORS = {"files": 0, "local sockets": 12, "network sockets": 32}
MORE_MEMORY_MB = 8


def strays(rig):
    """With every sandbox deleted, only the pool and the guest's volume may be left."""
    containers, api = rig.containers(), images.engine().api
    names = sorted(each["Names"][0][1:] for each in containers if each["Names"])
    pool = [name for name in names if name.startswith(POOL_PREFIX)][: POOL_SIZE * MAX_IMAGES]
    labelled = {volume["Name"] for volume in api.volumes({"label": rig.label})["Volumes"] or []}
    unused = {volume["Name"] for volume in api.volumes({"dangling": True})["Volumes"] or []}
    volumes = (unused & rig.volumes) - labelled | set(sorted(labelled)[1:])
    helper = [name for name in names if name.startswith("sandboxd-helper-")][:1]  # a daemon keeps one
    left = [name for name in names if name not in (*pool, *helper)]
    return [f"container {name}" for name in left] + [f"volume {v}" for v in volumes]


def descriptors(pid):
    kinds, process = Counter(dict.fromkeys(MORE_DESCRIPTORS, 0)), psutil.Process(pid)
    local = {connection.fd for connection in process.net_connections("unix")}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            is_socket = os.readlink(f"/proc/{pid}/fd/{fd}").startswith("socket:")
            kinds["local sockets" if int(fd) in local else "network sockets" if is_socket else "files"] += 1
    return kinds


def leaked_descriptors(before, after):
    return [
        f"{kind} went from {before[kind]} to {after[kind]}"
        for kind, more in MORE_DESCRIPTORS.items()
        if after[kind] > before[kind] + more
    ]


def at_rest(pid):
    """The fewest descriptors of each kind, and the least memory in MB, that an idle daemon holds.

    Under load its memory swings by 50 MB, so it is watched until it has given freed memory back.
    """
    counts, memory = [], []
    deadline = time.monotonic() + 2 * TRIM_SECONDS
    while time.monotonic() < deadline:
        counts.append(descriptors(pid))
        memory.append(psutil.Process(pid).memory_info().rss / 1e6)
        time.sleep(0.3)
    return {kind: min(count[kind] for count in counts) for kind in counts[0]}, min(memory)
