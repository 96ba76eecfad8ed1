"""Pages through a directory in order of name, without reading all of it again for each page."""

import asyncio
import heapq
import os

from ..system import cgroup
from ..system.concurrency import Workers

KEEP_SECONDS = 5
MAX_KEPT = 4
MEMORY_PER_NAME = 4096  # so that the names take a small share of the sandbox's memory

Key = tuple[int, int, str]  # a directory's device and inode, and the last name of a page


class Listings:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._next_names: dict[Key, list[str]] = {}  # in reverse order

    async def page(self, fd: int, after: str, limit: int) -> tuple[list[str], str | None]:
        """Return the first `limit` names that sort after `after`, and the last of them if more follow.

        The names for later pages are kept for a few seconds. As with readdir, a listing may therefore lack a
        name that was added after it began.
        """
        status = os.fstat(fd)
        names = self._next_names.pop((status.st_dev, status.st_ino, after), [])
        if len(names) <= limit:
            count = max(limit + 1, min(1_000_000, cgroup.memory_share(MEMORY_PER_NAME)))
            names = await self._workers.run(_next_names, fd, after, count)
        page = [names.pop() for _ in range(min(limit, len(names)))]
        if names:
            if len(self._next_names) >= MAX_KEPT:
                del self._next_names[next(iter(self._next_names))]
            self._next_names[key := (status.st_dev, status.st_ino, page[-1])] = names
            asyncio.get_running_loop().call_later(KEEP_SECONDS, self._next_names.pop, key, None)
        return page, page[-1] if names else None


def _next_names(fd: int, after: str, count: int) -> list[str]:
    with os.scandir(fd) as entries:
        return heapq.nsmallest(count, (entry.name for entry in entries if entry.name > after))[::-1]
