"""Joining a command to this process: its output, our input and our signals."""

import errno
import os
import signal
from collections.abc import Sequence
from contextlib import closing, suppress
from queue import SimpleQueue
from signal import Signals
from threading import Thread

from ..client import Sandbox
from ..client.calls.commands import ExecOptions
from ..errors import ConnectionFailedError, SandboxdError
from ..models import ExitEvent, OutputEvent, StartEvent
from . import commands
from .failures import explain
from .streams import STDIN, read_stdin, say

FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def follow(box: Sandbox, command: str | Sequence[str], options: ExecOptions, *, echo: bool) -> ExitEvent:
    tether = _Tether(box)
    with closing(box.stream(command, **options)) as events:
        for event in events:
            match event:
                case StartEvent():
                    tether.attach(event.id, options["keep_stdin_open"])
                case OutputEvent() if echo:
                    tether.echo(event)
                case ExitEvent():
                    if tether.input_failure:
                        raise tether.input_failure
                    return event
    raise ConnectionFailedError("connection_failed", "The stream ended before the command did.")


class _Tether:
    """Its threads are daemons, since they may wait for input or signals that never come."""

    def __init__(self, box: Sandbox) -> None:
        self.input_failure: SandboxdError | OSError | None = None
        self._box = box
        self._signals: SimpleQueue[Signals] = SimpleQueue()  # the one queue that is safe in a handler
        self._caught = 0
        for number in FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._catch)
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # or reading the terminal suspends `exec ... &`

    def attach(self, command_id: str, stdin: bool) -> None:
        self._id = command_id
        Thread(target=self._forward_signals, daemon=True).start()
        if stdin:
            Thread(target=self._forward_input, daemon=True).start()

    def echo(self, event: OutputEvent) -> None:
        try:
            commands.echo(event)
        except OSError:  # nobody reads any more, and a disconnect alone never ends a command
            with suppress(SandboxdError):
                self._box.signal(self._id, signal.SIGTERM)
            raise

    def _catch(self, number: int, _: object) -> None:
        self._caught += 1
        if self._caught == 2:
            say("Once more kills the command.")
        elif self._caught >= 3:
            signal.signal(number, signal.SIG_DFL)  # a way out, should the daemon hang
            number = signal.SIGKILL
        self._signals.put(Signals(number))

    def _forward_signals(self) -> None:
        while True:
            try:
                self._box.signal(self._id, self._signals.get())
            except SandboxdError as error:
                explain(error)

    def _forward_input(self) -> None:
        try:
            self._box.write_stdin(self._id, b"", close=True, offset=self._send_input())
        except (SandboxdError, OSError) as error:
            if getattr(error, "code", None) != "stdin_closed":
                self.input_failure = error
                self._signals.put(signal.SIGTERM)  # it must not take part of its input for all of it

    def _send_input(self) -> int:
        """Returns how many bytes it sent."""
        offset = 0  # so that a repeat of the command, which joins it, feeds it nothing twice
        try:
            for part in read_stdin():
                self._box.write_stdin(self._id, part, offset=offset)
                offset += len(part)
        except OSError as error:
            # A background job's terminal, and the write-only stdin that nohup leaves, are no input.
            if error.errno != errno.EBADF and not (error.errno == errno.EIO and os.isatty(STDIN)):
                error.filename = "stdin"
                raise
        return offset
