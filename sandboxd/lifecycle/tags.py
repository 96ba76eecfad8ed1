"""Which image each name stands for now, so that a list can show the sandboxes that are behind their tag."""

import asyncio
from collections.abc import Collection

from ..runtimes import Runtime
from ..tasks import TaskSet

TIMEOUT = 0.5  # a list must not wait long for the engine, which it needs for nothing else


class Tags:
    def __init__(self, runtime: Runtime, tasks: TaskSet) -> None:
        self._runtime, self._tasks = runtime, tasks
        self._lookups: dict[str, asyncio.Task[str | None]] = {}

    async def current_ids(self, names: Collection[str]) -> dict[str, str | None]:
        """Return each name's image id, or None if it has none. A name whose lookup fails is left out.

        Callers share the lookups in progress, so an engine that hangs holds one thread for each name.
        """
        self._lookups = {name: task for name, task in self._lookups.items() if not task.done()}
        for name in set(names) - self._lookups.keys():
            self._lookups[name] = self._tasks.spawn(self._runtime.known_image_id(name))
        if own := {name: self._lookups[name] for name in names}:
            await asyncio.wait(own.values(), timeout=TIMEOUT)
        done = {name: task for name, task in own.items() if task.done() and not task.cancelled()}
        return {name: task.result() for name, task in done.items() if not task.exception()}
