"""One IPython kernel, behind the bridge program that the daemon sends (`link/kernel_bridge.py`)."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..protocol.output import Output
from ..protocol.wire import Json, LinkLost, Refusal, encode
from ..system import cgroup, pids
from ..system.clock import Clock
from ..system.pipes import Input, drain, read
from ..system.spawn import Child

# Python puts the working directory first on its path, where a user's json.py would break the bridge.
LOADER = "import sys; del sys.path[0]; import json; exec(json.loads(sys.stdin.buffer.readline()))"
ARGV = ["python3", "-c", LOADER, "sandboxd-kernel-bridge"]
READY = b"\0"
NOT_INSTALLED = 127
START_SECONDS = 120
INTERRUPTS, INTERRUPT_SECONDS = 5, 2  # repeated, since a kernel ignores a signal that comes before the cell

Sink = Callable[[bytes], Awaitable[None]]


class Kernel:
    def __init__(self, child: Child, clock: Clock) -> None:
        self._child, self._clock = child, clock
        self._input = Input(child.stdin, b"", keep_open=True)
        self._log = Output(1500, keep_start=False)
        self._logging = asyncio.create_task(drain(child.outputs[1], self._add_to_log))
        self._oom_kills = cgroup.oom_kills()
        self._is_sending = False

    @property
    def is_alive(self) -> bool:
        return not self._child.exit_code.done()

    async def start(self, bridge: str) -> None:
        """Give the process its program, and wait until the kernel is ready."""
        with suppress(TimeoutError):
            async with self._clock.timeout(START_SECONDS):
                await self._input.write(encode(bridge) + b"\n")
                if await self._relay(None):
                    return
        await self.kill()
        if await self._child.exit_code == NOT_INSTALLED:
            advice = "Create it from the template `python`, or run `pip install ipykernel` in it."
            raise Refusal("no_kernel", f"The sandbox has no python3 with ipykernel. {advice}")
        await asyncio.wait([self._logging], timeout=1)
        output = self._log.tail.decode(errors="replace").strip()
        raise Refusal("no_kernel", f"The kernel did not start: {self.cause_of_death()}. {output}".strip())

    async def run(
        self, cell: Json, timeout: float | None, sink: Sink, abandoned: asyncio.Future[None]
    ) -> Json:
        """Run a cell, and pass its events to `sink`. It is interrupted at the timeout, or once `abandoned`.

        A kernel that ignores the interrupts is killed. The result's `died` says why the kernel is gone.
        """
        began, timed_out, died = self._clock.now(), False, None
        self._oom_kills = cgroup.oom_kills()
        await self._input.write(encode(cell) + b"\n")
        relaying = asyncio.create_task(self._relay(sink))
        try:
            async with self._clock.timeout(timeout):
                endings: list[asyncio.Future[Any]] = [relaying, abandoned]
                await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        except TimeoutError:
            timed_out = True
        if not await self._interrupt_until(relaying):
            died = f"the cell ignored interrupts for {INTERRUPTS * INTERRUPT_SECONDS} s, so it was killed"
            await self.kill()
        if not await relaying:
            await self.kill()
            died = died or self.cause_of_death()
        return {"timed_out": timed_out, "duration": self._clock.now() - began, "died": died}

    async def kill(self) -> None:
        """End the kernel and everything that it started."""
        if self._child.pid > 0:
            await pids.kill_tree(self._child.pid, self._child.mark)
        await asyncio.shield(self._child.exit_code)

    async def close(self) -> None:
        """Kill the kernel, and close its pipes. No cell may be running."""
        await self.kill()
        self._input.close()
        os.close(self._child.outputs[0])

    def cause_of_death(self) -> str:
        code = self._child.exit_code.result()
        if code == 128 + signal.SIGKILL and cgroup.oom_kills() > self._oom_kills:
            return "the sandbox ran out of memory"
        return f"it was ended by signal {code - 128}" if code > 128 else f"it exited with code {code}"

    async def _interrupt_until(self, done: asyncio.Task[bool]) -> bool:
        """Interrupt the cell until it has ended. Returns False if it has not."""
        attempts = 0
        while attempts < INTERRUPTS and not done.done():
            pids.send_to(self._child.pid, signal.SIGINT)
            with suppress(TimeoutError):
                async with self._clock.timeout(INTERRUPT_SECONDS):
                    await asyncio.wait([done])
            attempts += not self._is_sending  # a slow reader is not the cell's fault
        return done.done()

    async def _relay(self, sink: Sink | None) -> bool:
        """Pass on the bridge's output until it is ready for a cell. Returns False if it has ended instead."""
        while data := await read(self._child.outputs[0]):
            if sink and (events := data.removesuffix(READY)):
                self._is_sending = True
                with suppress(LinkLost):
                    await sink(events)
                self._is_sending = False
            if data.endswith(READY):
                return True
        return False

    def _add_to_log(self, data: bytes) -> None:
        self._log.add(self._log.total, data)
