"""Terminals: programs on a PTY, which keep running while no client is attached."""

import asyncio
import fcntl
import os
import signal
import struct
import termios
import time
from contextlib import suppress

from ..protocol.output import Output
from ..protocol.terminal import RESIZE, SCROLLBACK, SIZE
from ..protocol.wire import Channel, Json, Refusal
from ..state.failures import describe
from ..system import pids
from ..system.pipes import Input, readable
from .launch import Launcher
from .logs import OutputLog
from .processes import launch_of

MAX_TERMINALS = 64
IUTF8 = 0o40000  # Backspace erases a whole character, and not only its last byte


class Terminal:
    def __init__(self, launcher: Launcher, request: Json) -> None:
        self.summary: Json = {key: request[key] for key in ("id", "command")} | {"started_at": time.time()}
        self.log = OutputLog(Output(SCROLLBACK, keep_start=False))
        self._master, slave = os.openpty()
        try:
            input_flags, *others = termios.tcgetattr(slave)
            termios.tcsetattr(slave, termios.TCSANOW, [input_flags | IUTF8, *others])
            self.resize(request["cols"], request["rows"])
            self.child = launcher.start_on_terminal(request, slave)
        except BaseException:
            os.close(self._master)
            raise
        finally:
            os.close(slave)
        self.summary["pid"] = self.child.pid if self.child.pid > 0 else None
        self.launch = launch_of(request)
        self.keys = Input(os.dup(self._master), b"", keep_open=True)
        self.child.exit_code.add_done_callback(self.log.notify)
        self._reader = asyncio.create_task(self._read())

    def describe(self) -> Json:
        state = "finished" if self.log.ended.is_set() else "running"
        return self.summary | {"state": state, "attached": len(self.log.readers)}

    def resize(self, cols: int, rows: int) -> None:
        if not self.log.ended.is_set():
            self.summary |= {"cols": cols, "rows": rows}
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    async def take_input(self, channel: Channel) -> None:
        """Apply the keys and resizes that the channel brings."""
        while (message := await channel.receive()) is not None:
            if message[:1] == RESIZE:
                self.resize(*SIZE.unpack(message[1:]))
            else:
                await self.keys.write(message[1:])

    async def _read(self) -> None:
        try:
            await self._read_until_exit()
        except Exception as error:
            self.log.add(0, f"\r\nsandboxd: The sandbox's guest failed with {describe(error)}.\r\n".encode())
            raise
        finally:
            self.keys.close()
            os.close(self._master)
            self.log.end()

    async def _read_until_exit(self) -> None:
        """Copy the PTY's output to the log until the program exits.

        Reading keeps pace with the fastest reader, so that a dead connection holds up no other. After the
        exit only a bounded amount is read, since a background job may write for ever.
        """
        exited, output, remaining = self.child.exit_code, self.log.outputs[0], SCROLLBACK // 2
        with suppress(OSError):  # raised when every process has closed the terminal
            while remaining > 0:
                has_exited = exited.done()
                try:
                    data = os.read(self._master, 1 << 14)
                    self.log.add(0, data)
                    if has_exited:
                        remaining -= len(data)
                except BlockingIOError:
                    if has_exited:
                        break
                await readable(self._master, exited)
                while (readers := self.log.readers.values()) and not exited.done():
                    if output.total - max(since for [since] in readers) < SCROLLBACK // 4:
                        break
                    await self.log.wait_for_change()
        self.summary["exit_code"] = await exited


class Terminals:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._terminals: dict[str, Terminal] = {}

    async def open(self, channel: Channel, request: Json) -> Json:
        """Start a terminal, unless one with that id is running. At the limit, drop a finished terminal."""
        if (terminal := self._terminals.get(request["id"])) and not terminal.log.ended.is_set():
            return terminal.describe() | {"created": False}
        self._terminals.pop(request["id"], None)
        if len(self._terminals) >= MAX_TERMINALS:
            finished = (key for key, other in self._terminals.items() if other.log.ended.is_set())
            if not self._terminals.pop(next(finished, ""), None):
                raise Refusal("too_many_terminals", f"The sandbox has {MAX_TERMINALS} terminals. Close one.")
        terminal = self._terminals[request["id"]] = Terminal(self._launcher, request)
        return terminal.describe() | {"created": True}

    async def describe(self, channel: Channel, request: Json) -> Json:
        return {"items": [terminal.describe() for terminal in reversed(self._terminals.values())]}

    async def close(self, channel: Channel, request: Json) -> Json:
        terminal = self._get(request["id"])
        if not terminal.log.ended.is_set():
            child = terminal.child
            await pids.end_tree(child.pid, child.mark, grace=2, first_signal=signal.SIGHUP)
            await terminal.log.ended.wait()
        self._terminals.pop(request["id"], None)
        return {}

    async def attach(self, channel: Channel, request: Json) -> Json:
        """Stream the terminal's output, and apply the keys and resizes that the channel brings."""
        terminal = self._get(request["id"])
        await channel.send(b"")
        receiver = asyncio.create_task(terminal.take_input(channel))
        try:
            await terminal.log.send(channel, request["since"], follow=True)
        finally:
            receiver.cancel()
        return terminal.describe()

    async def write(self, channel: Channel, request: Json) -> Json:
        """Take input as `attach` does, but send no output."""
        terminal = self._get(request["id"])
        await channel.send(b"")
        await terminal.take_input(channel)
        return {}

    def processes(self) -> list[Json]:
        """Describe the running terminals for `list_processes`."""
        return [
            {"kind": "terminal", "id": key, "pid": pid, "offsets": [terminal.log.outputs[0].total]}
            | terminal.launch
            for key, terminal in self._terminals.items()
            if (pid := terminal.summary["pid"]) and not terminal.log.ended.is_set()
        ]

    def _get(self, terminal_id: str) -> Terminal:
        if terminal_id not in self._terminals:
            detail = f"The sandbox has no terminal {terminal_id!r}. Terminals end when the sandbox stops."
            raise Refusal("terminal_not_found", detail)
        return self._terminals[terminal_id]
