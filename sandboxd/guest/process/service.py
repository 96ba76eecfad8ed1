"""One service: a command that is restarted after a crash, with its log and its readiness check."""

import asyncio
import os
import time
from contextlib import suppress

from ..protocol.layout import SERVICES
from ..protocol.output import Output
from ..protocol.wire import Json, Refusal
from ..state.activity import Activity
from ..state.events import Events
from ..state.failures import describe, log
from ..state.quota import DiskQuota
from ..system import pids
from ..system.concurrency import TaskSet
from ..system.pid_offset import skip_pids
from ..system.pipes import drain
from ..system.sockets import dial_loopback
from ..system.spawn import Child
from .launch import Launcher
from .logs import OutputLog

LOG_BYTES = 512 << 10
FIRST_DELAY, LONGEST_DELAY = 0.1, 30
STABLE_SECONDS = 10  # after a run this long, the restart delay goes back to FIRST_DELAY
STARTUP_SECONDS = 60  # after this, connections no longer wait for a service
CRASH_LOOP = 5  # this many short runs in a row count as a service that keeps crashing
CHECK_SECONDS = 10  # a readiness command is killed after this
CANNOT_RUN = (126, 127)  # a shell's exit codes
FIRST_CHECK_DELAY, LONGEST_CHECK_DELAY = 0.02, 1

EXEC_DEFAULTS = {"argv": None, "shell": None, "stdin": "", "keep_stdin_open": False}


class Service:
    def __init__(
        self, name: str, launcher: Launcher, activity: Activity, disk: DiskQuota, events: Events
    ) -> None:
        self._events = events
        self._clock = activity.clock
        self.spec: Json = {}
        self.summary: Json = {"name": name, "state": "stopped", "restarts": 0, "ready": False}
        self.log = OutputLog(Output(LOG_BYTES, keep_start=False))
        self.child: Child | None = None
        self.check_child: Child | None = None
        self.ready = asyncio.Event()
        self.since = self._clock.now()
        """When the service was started, or crashed after a stable run."""
        self.crashes = 0
        """The number of short runs in a row that failed."""
        self._run_began = 0.0
        self._check_reported = False
        self._prerequisites: list[Service] = []
        self._checker: asyncio.Task[None] | None = None
        self._file = f"{SERVICES}/{name}"
        self._launcher, self._activity, self._disk = launcher, activity, disk
        self._supervisor: asyncio.Task[None] | None = None
        self._drains = TaskSet()
        with suppress(OSError), open(self._file, "rb") as file:
            self.log.outputs[0].add(int.from_bytes(file.read(8)), file.read(LOG_BYTES))
        self._saved = self.log.outputs[0].total

    @property
    def keeps_crashing(self) -> bool:
        is_stable = self.child and self._clock.now() - self._run_began > STABLE_SECONDS
        return self.crashes >= CRASH_LOOP and not is_stable and self.summary["state"] != "exited"

    def cause_of_failure(self) -> "Service | None":
        """Return this service if it keeps crashing, or else such a service that it is waiting for."""
        found = [self]
        for service in found:
            if service.keeps_crashing:
                return service
            if not service.child:
                found += [s for s in service._prerequisites if not s.ready.is_set() and s not in found]
        return None

    def is_starting(self) -> bool:
        """Whether the service is worth waiting for. Without a readiness check, only time can tell."""
        known_ready = self.spec.get("ready") and self.ready.is_set()
        is_recent = self._clock.now() - self.since < STARTUP_SECONDS
        return is_recent and not known_ready and not self.cause_of_failure()

    def start(self, spec: Json, prerequisites: list["Service"]) -> None:
        """Start supervising, unless that has begun. Each run waits until the `prerequisites` are ready."""
        self._prerequisites = prerequisites
        if not self._supervisor:
            self.since, self.crashes = self._clock.now(), 0
            self._check_reported = False
            self.spec, self.summary["state"] = spec, "starting"
            self._supervisor = asyncio.create_task(self._supervise())

    async def stop(self) -> None:
        if supervisor := self._supervisor:
            supervisor.cancel()
            await asyncio.wait([supervisor])
            await self._set_not_ready()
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
            began = self._clock.now()
            try:
                await self._prepare()
                began = self._clock.now()
                if await self._run_once() == 0:
                    self.summary["state"] = "exited"  # kill nothing: it may have left a server running
                    return
                self.summary["state"] = "restarting"
                await self._set_not_ready()
                await self._kill_leftovers()
            except Exception as error:
                log.exception("Supervising a service")
                self._log_notice(f"The sandbox's guest failed with {describe(error)}, and will try again.")
                self.summary["state"] = "restarting"
            was_stable = self._clock.now() - began > STABLE_SECONDS
            self.crashes += 1
            if was_stable:
                self.since, self.crashes = self._clock.now(), 0
            elif self.crashes == CRASH_LOOP:
                name, code = self.summary["name"], self.summary.get("exit_code")
                self._events.add("service.failing", service=name, exit_code=code)
            delay = FIRST_DELAY if was_stable else min(2 * delay, LONGEST_DELAY)
            await asyncio.sleep(delay)
            self.summary["restarts"] += 1

    async def _prepare(self) -> None:
        await self._set_not_ready()
        await self._kill_leftovers()
        await skip_pids()
        while late := next((other for other in self._prerequisites if not other.ready.is_set()), None):
            if late.spec.get("ready"):
                self._log_notice(f"The service waits until {late.summary['name']} is ready.")
            await late.ready.wait()
        if self._disk.is_over:
            self._log_notice("The service waits, since the sandbox is over its `disk_mb`.")
            await self._disk.wait_within_limit()
        await self._activity.wait_until_running()

    async def _kill_leftovers(self) -> None:
        if self.child:
            await pids.kill_tree(self.child.pid, self.child.mark)
            self.child = None

    async def _run_once(self) -> int | None:
        """Start the service and return its exit code, or None if it could not be started."""
        request, notices = self.spec | EXEC_DEFAULTS, list[str]()
        try:
            child = self.child = self._launch(request, notices)
        except Refusal as refusal:
            self._log_notice(refusal.detail)
            return None
        os.close(child.stdin)
        self.summary |= {"state": "running", "started_at": time.time()}
        self._run_began = self._clock.now()
        self._checker = asyncio.create_task(self._check_until_ready())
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

    def _launch(self, request: Json, notices: list[str]) -> Child:
        """Start a script. It does not use the spare shell, whose pid may be from before `skip_pids`."""
        return self._launcher.start(self._launcher.plan(request, notices), request, use_spare=False)

    async def _check_until_ready(self) -> None:
        """Repeat the readiness check until it passes. This goes on after exit code 0, for a daemon's sake."""
        delay = FIRST_CHECK_DELAY
        while (check := self.spec.get("ready")) and not await self._passes(check):
            await asyncio.sleep(delay)
            delay = min(1.3 * delay, LONGEST_CHECK_DELAY)
        self.summary["ready"] = True
        self.ready.set()

    async def _passes(self, check: Json) -> bool:
        await self._activity.wait_until_running()
        if "port" in check:
            if connection := await dial_loopback(check["port"]):
                connection.close()
            return bool(connection)
        request = self.spec | EXEC_DEFAULTS | {"command": check["command"]}
        try:
            child = self.check_child = self._launch(request, [])
        except (Refusal, OSError):  # such as an unknown user, or a lack of memory
            return False
        os.close(child.stdin)
        for fd in child.outputs:
            self._drains.start(drain(fd))
        with suppress(TimeoutError):
            async with self._clock.timeout(CHECK_SECONDS):
                await asyncio.shield(child.exit_code)
        await self._kill_check()
        if (code := await asyncio.shield(child.exit_code)) in CANNOT_RUN and not self._check_reported:
            self._check_reported = True
            self._log_notice(
                f"The readiness check ended with exit code {code}, so its command may not exist."
            )
        return code == 0

    async def _kill_check(self) -> None:
        if self.check_child:
            await pids.kill_tree(self.check_child.pid, self.check_child.mark)
            self.check_child = None

    async def _set_not_ready(self) -> None:
        self.summary["ready"] = False
        self.ready.clear()
        if self._checker:
            self._checker.cancel()
            await asyncio.wait([self._checker])
        await self._kill_check()

    def _log_notice(self, text: str) -> None:
        self.log.add(0, f"sandboxd: {text}\n".encode(errors="replace"))
