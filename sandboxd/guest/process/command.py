"""One command: its process, its output, and the callers that follow the output."""

import asyncio
import fcntl
import os
import signal
from binascii import a2b_base64, b2a_base64
from collections import deque
from typing import Any

from ..protocol.output import PIECE, Output
from ..protocol.wire import Channel, Json
from ..state.failures import describe
from ..system import cgroup, pids
from ..system.clock import Clock
from ..system.pipes import Input, readable
from ..system.spawn import Child
from .logs import OutputLog

JOURNALLED_OUTPUT = 32 << 10
JOURNALLED_IN_BACKGROUND = 1 << 20  # more, since no caller has received that output yet
MAX_NOTICES = 8


class Command:
    def __init__(self, summary: Json, max_output: int) -> None:
        self.summary = summary  # all that the daemon is told, except the output
        self.log = OutputLog(Output(max_output), Output(max_output))
        self.outputs, self.ended = self.log.outputs, self.log.ended
        self.stdin: Input | None = None
        self.launch: Json = {}  # the request's argv, cwd and env, which are never written to the journal
        self.cached_at = 0.0  # when it joined the cache of recent results
        self._child: Child | None = None
        self._followers: dict[Channel, deque[bytes]] = {}  # each with its unsent messages

    @classmethod
    def from_journal(cls, entry: Json) -> "Command":
        pieces = entry.pop("output", [])
        command = cls(entry, JOURNALLED_IN_BACKGROUND)
        for stream, offset, data in pieces:
            command.outputs[stream].add(offset, a2b_base64(data))
        command.interrupt()  # if it never finished, its session ended first
        return command

    def to_journal(self) -> Json:
        limit = JOURNALLED_IN_BACKGROUND if self.summary["background"] else JOURNALLED_OUTPUT
        pieces = [
            (stream, offset, b2a_base64(data, newline=False).decode())
            for stream, output in enumerate(self.outputs)
            for offset, data in output.cut_to(limit).pieces()
        ]
        return self.summary | {"output": pieces}

    def interrupt(self) -> None:
        """End the log. A command that is still running gets the state `interrupted`."""
        if self.summary["state"] == "running":
            self.summary["state"] = "interrupted"
        self.log.end()

    def fail(self, error: Exception) -> None:
        """End the command because of an error in the guest itself."""
        failure = f"The sandbox's guest failed with {describe(error)}, so the command was ended."
        self.summary["failure"] = failure
        self.notice(failure)
        self.interrupt()
        if self._child and self._child.pid > 0:
            pids.send_to(-self._child.pid, signal.SIGKILL)  # its group first, which needs no descriptor
            pids.send(pids.command_tree(self._child.pid, self._child.mark), signal.SIGKILL)

    def notice(self, text: str) -> None:
        """Add a notice for the caller to the summary, unless it is a duplicate or there are too many."""
        if text not in self.summary["notices"] and len(self.summary["notices"]) < MAX_NOTICES:
            self.summary["notices"].append(text)

    def signal(self, number: int, group_only: bool) -> None:
        """Signal all that the command has started, or only its process group."""
        if not self._child or self._child.pid <= 0 or self.ended.is_set():
            return
        if group_only:
            pids.send_to(-self._child.pid, number)
        else:
            pids.send(pids.command_tree(self._child.pid, self._child.mark), number)

    def attach(self, child: Child, stdin: bytes, keep_stdin_open: bool) -> None:
        """Take over the started process, and begin writing its standard input."""
        self._child = child
        self.summary["pid"] = child.pid if child.pid > 0 else None
        child.exit_code.add_done_callback(self.log.notify)
        self.stdin = Input(child.stdin, stdin, keep_stdin_open)

    async def supervise(self, timeout: float | None, clock: Clock) -> list[int]:
        """Collect the output until the process exits or times out, and record how it ended.

        Returns the output pipes that the command's background processes still hold open.
        """
        child, began, oom_kills = self._child, clock.now(), cgroup.oom_kills()
        assert child and self.stdin
        pumps = [asyncio.create_task(self._pump(stream, child)) for stream in (0, 1)]
        try:
            async with clock.timeout(timeout):
                waiting: set[asyncio.Future[Any]] = {child.exit_code, *pumps}
                while not child.exit_code.done():
                    ended, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                    for future in ended:
                        future.result()  # if a pump has failed, the process would block on its pipe for ever
        except TimeoutError:
            self.summary["timed_out"] = True
            await pids.kill_tree(child.pid, child.mark)
        self.summary["exit_code"] = code = await child.exit_code
        self.summary["duration"] = clock.now() - began
        self.summary["out_of_memory"] = code != 0 and cgroup.oom_kills() > oom_kills
        self.stdin.close()
        return [fd for fd, pump in zip(child.outputs, pumps, strict=True) if await pump]

    async def follow(self, channel: Channel, since: list[int]) -> None:
        """Send output as it comes. A slow follower slows the command, as the reader of a pipe would."""
        queue = self._followers[channel] = deque(self.log.messages(since))
        try:
            while queue or not self.ended.is_set():
                if queue:
                    await channel.send(queue[0])
                    queue.popleft()
                    self.log.notify()
                else:
                    await self.log.wait_for_change()
        finally:
            del self._followers[channel]
            self.log.notify()

    async def _pump(self, stream: int, child: Child) -> bool:
        """Read one stream until the process exits. Returns whether another process still holds the pipe."""
        fd, exited = child.outputs[stream], child.exit_code
        os.set_blocking(fd, False)
        has_exited = False
        while not has_exited:
            await readable(fd, exited)
            has_exited = exited.done()  # then all that it wrote is in the pipe, and one read takes it
            try:
                data = os.read(fd, fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ))
            except BlockingIOError:
                continue
            if not data:
                os.close(fd)
                return False
            offset = self.outputs[stream].total
            self.log.add(stream, data)
            for queue in self._followers.values():
                queue.append(PIECE.pack(stream, offset) + data)
            while any(self._followers.values()) and not exited.done():
                await self.log.wait_for_change()
        return True
