"""Building the images of the built-in templates at their first use. Callers share one build."""

import asyncio
import logging
from collections.abc import AsyncGenerator

from ..runtimes import Image, Runtime
from ..tasks import TaskSet, shutting_down

log = logging.getLogger(__name__)


class _Build:
    def __init__(self, runtime: Runtime, tasks: TaskSet, template: str) -> None:
        self.lines: list[str] = []
        self.changed = asyncio.Event()
        loop = asyncio.get_running_loop()
        self.task = tasks.spawn(
            runtime.build_built_in(template, lambda line: loop.call_soon_threadsafe(self._add, line))
        )
        self.task.add_done_callback(lambda _: self.changed.set())

    def _add(self, line: str) -> None:
        log.info("  %s", line[:120])
        self.lines.append(line)
        self.changed.set()
        self.changed.clear()


class BuiltIns:
    def __init__(self, runtime: Runtime, tasks: TaskSet) -> None:
        self._runtime, self._tasks = runtime, tasks
        self._builds: dict[str, _Build] = {}

    async def get(self, template: str) -> Image:
        [image] = [item async for item in self.follow(template) if isinstance(item, Image)]
        return image

    async def follow(self, template: str) -> AsyncGenerator[str | Image, None]:
        """Yield the lines of the build, if any, and then the image. A build outlasts its callers."""
        if image := await self._runtime.find_image(self._runtime.built_in_images[template]):
            yield image
            return
        if not (build := self._builds.get(template)) or build.task.done():
            build = self._builds[template] = _Build(self._runtime, self._tasks, template)
        shown = 0
        while shown < len(build.lines) or not build.task.done():
            if shown < len(build.lines):
                shown += 1
                yield build.lines[shown - 1]
            else:
                await build.changed.wait()
        if build.task.cancelled():
            raise shutting_down()
        yield build.task.result()
