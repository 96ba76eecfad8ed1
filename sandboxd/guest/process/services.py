"""Services: commands that start at each wake, restart after a crash, and stop before other processes."""

import asyncio
import os
import time
from contextlib import suppress

from ..protocol.layout import SERVICES
from ..protocol.output import Output
from ..protocol.wire import Channel, Json, Refusal
from ..state.activity import Activity
from ..state.failures import describe, log
from ..state.quota import DiskQuota
from ..system import pids
from ..system.concurrency import TaskSet
from ..system.pipes import drain
from ..system.spawn import Child
from .launch import Launcher
from .logs import OutputLog

LOG_BYTES = 512 << 10
FIRST_DELAY, LONGEST_DELAY = 0.1, 30
STABLE_SECONDS = 10  # after a run this long, the restart delay goes back to FIRST_DELAY

EXEC_DEFAULTS = {"argv": None, "shell": None, "stdin": "", "keep_stdin_open": False}


class Service:
    def __init__(self, name: str, launcher: Launcher, activity: Activity, disk: DiskQuota) -> None:
        self.spec: Json = {}
        self.summary: Json = {"name": name, "state": "stopped", "restarts": 0}
        self.log = OutputLog(Output(LOG_BYTES, keep_start=False))
        self.child: Child | None = None
        self._file = f"{SERVICES}/{name}"
        self._launcher, self._activity, self._disk = launcher, activity, disk
        self._supervisor: asyncio.Task[None] | None = None
        self._drains = TaskSet()
        with suppress(OSError), open(self._file, "rb") as file:
            self.log.outputs[0].add(int.from_bytes(file.read(8)), file.read(LOG_BYTES))
        self._saved = self.log.outputs[0].total

    def start(self, spec: Json) -> None:
        if not self._supervisor:
            self.spec, self.summary["state"] = spec, "starting"
            self._supervisor = asyncio.create_task(self._supervise())

    async def stop(self) -> None:
        if supervisor := self._supervisor:
            supervisor.cancel()
            await asyncio.wait([supervisor])
            if child := self.child:
                await pids.end_tree(child.pid, child.mark, self.spec["stop_timeout"])
                self.summary["exit_code"] = await child.exit_code
            if self._drains:
                await asyncio.wait(self._drains, timeout=1)
            self._supervisor, self.child, self.summary["state"] = None, None, "stopped"

    def save_log(self) -> None:
        """Save the log's offset and tail.

        This happens only at a stop, so that logging alone causes no snapshot.
        """
        output = self.log.outputs[0]
        if output.total != self._saved:
            with suppress(OSError):
                os.makedirs(SERVICES, 0o700, exist_ok=True)
                with open(self._file, "wb") as file:
                    file.write(output.omitted.to_bytes(8) + output.tail)
                self._saved = output.total

    def delete_log(self) -> None:
        self.log.end()
        with suppress(OSError):
            os.unlink(self._file)

    async def _supervise(self) -> None:
        """Run the service until it exits with 0, restarting it with exponential backoff."""
        delay = FIRST_DELAY
        while True:
            began = time.monotonic()
            try:
                await self._prepare()
                began = time.monotonic()
                if await self._run_once() == 0:
                    self.summary["state"] = "exited"  # kill nothing: it may have left a server running
                    return
                self.summary["state"] = "restarting"
                await self._kill_leftovers()
            except Exception as error:
                log.exception("Supervising a service")
                self._log_notice(f"The sandbox's guest failed with {describe(error)}, and will try again.")
                self.summary["state"] = "restarting"
            was_stable = time.monotonic() - began > STABLE_SECONDS
            delay = FIRST_DELAY if was_stable else min(2 * delay, LONGEST_DELAY)
            await asyncio.sleep(delay)
            self.summary["restarts"] += 1

    async def _prepare(self) -> None:
        await self._kill_leftovers()
        if self._disk.is_over:
            self._log_notice("The service waits, since the sandbox is over its `disk_mb`.")
            await self._disk.wait_within_limit()
        await self._activity.wait_until_thawed()

    async def _kill_leftovers(self) -> None:
        if self.child:
            await pids.kill_tree(self.child.pid, self.child.mark)
            self.child = None

    async def _run_once(self) -> int | None:
        """Start the service and return its exit code, or None if it could not be started."""
        request, notices = self.spec | EXEC_DEFAULTS, list[str]()
        try:
            child = self.child = self._launcher.start(self._launcher.plan(request, notices), request)
        except Refusal as refusal:
            self._log_notice(refusal.detail)
            return None
        os.close(child.stdin)
        self.summary |= {"state": "running", "started_at": time.time()}
        for notice in notices:
            self._log_notice(notice)
        for fd in child.outputs:
            self._drains.start(drain(fd, lambda data: self.log.add(0, data)))
        code = await asyncio.shield(child.exit_code)
        self.summary["exit_code"] = code
        if self._drains:
            await asyncio.wait(self._drains, timeout=0.05)  # log its last output before the notice
        self._log_notice(f"The service ended with exit code {code}.")
        return code

    def _log_notice(self, text: str) -> None:
        self.log.add(0, f"sandboxd: {text}\n".encode(errors="replace"))


class Services:
    def __init__(self, launcher: Launcher, activity: Activity, disk: DiskQuota) -> None:
        self.wanted: dict[str, Json] = {}
        self._dependencies = launcher, activity, disk
        self._activity = activity
        self._services: dict[str, Service] = {}
        self._lock = asyncio.Lock()
        activity.service_pids = self._pids

    async def apply(self) -> None:
        """Start and stop services to match `wanted`. A service with unchanged settings is left alone."""
        async with self._lock:
            stale = [s for name, s in self._services.items() if s.spec != self.wanted.get(name)]
            await asyncio.gather(*(service.stop() for service in stale))
            for name in self._services.keys() - self.wanted.keys():
                self._services.pop(name).delete_log()
            for name, spec in self.wanted.items():
                if name not in self._services:
                    self._services[name] = Service(name, *self._dependencies)
                if not self._activity.sealed:
                    self._services[name].start(spec)

    async def stop_all(self) -> None:
        async with self._lock:
            await asyncio.gather(*(service.stop() for service in self._services.values()))
            for service in self._services.values():
                service.save_log()

    async def describe(self, channel: Channel, request: Json) -> Json:
        return {"items": [service.summary for service in self._services.values()]}

    async def restart(self, channel: Channel, request: Json) -> Json:
        async def restart() -> None:
            async with self._lock:
                await service.stop()
            await self.apply()

        service = self._get(request["name"])
        await asyncio.shield(restart())  # a cancelled call must not leave the service stopped
        return service.summary

    async def read_log(self, channel: Channel, request: Json) -> Json:
        log = self._get(request["name"]).log
        await channel.send(b"")
        await log.send(channel, request["since"], follow=request["follow"])
        return {}

    def _get(self, name: str) -> Service:
        if name not in self._services:
            raise Refusal("service_not_found", f"The sandbox has no service {name!r}.")
        return self._services[name]

    def _pids(self) -> set[int]:
        children = [service.child for service in self._services.values() if service.child]
        return {process.pid for child in children for process in pids.command_tree(child.pid, child.mark)}
