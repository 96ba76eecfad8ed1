"""`exec`."""

import errno
import os
import re
import signal
from collections.abc import Sequence
from contextlib import closing, suppress
from queue import SimpleQueue
from signal import Signals
from threading import Thread
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from ...client import Client, Sandbox
from ...client.resources.commands import ExecOptions
from ...errors import ConnectionFailedError, SandboxdError
from ...models import ExitEvent, OutputEvent, StartEvent
from ..errors import SANDBOXD_FAILED, exit_on_error, report_error
from ..options import Env, Name, User, parse_pairs, parse_seconds
from ..output.format import print_json, print_notices, write_event
from ..output.stdio import STDIN, has_stdin, print_line, print_message, read_stdin

FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class ExecCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Our options end where the command starts, so that `exec NAME grep -n x` keeps its -n."""
        options = [param for param in self.params if isinstance(param, TyperOption) and not param.is_flag]
        takes_value = {flag for option in options for flag in option.opts}
        words, seen_name = iter(enumerate(args)), False
        for index, word in words:
            if word == "--":
                break
            if word in takes_value:
                next(words, None)
            elif not word.startswith("-"):
                if seen_name:
                    args = [*args[:index], "--", *args[index:]]
                    break
                seen_name = True
        return super().parse_args(ctx, args)


def execute(
    name: Name,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="CMD", help="After --: a program and its arguments, or one word of bash text."
        ),
    ],
    user: User = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Run in this directory.")] = None,
    env: Env = None,
    shell: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Share directory and variables with calls that give this name."),
    ] = None,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="SECONDS|never", help="Then kill it. 300 by default; never in the background."),
    ] = None,
    command_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id never runs twice.")
    ] = None,
    background: Annotated[bool, typer.Option("--background", help="Start it, and print its id.")] = False,
    stdin: Annotated[
        bool | None,
        typer.Option(
            help="Whether it gets input: ours, or in the background that of `command write`. "
            "By default, only in the foreground."
        ),
    ] = None,
    max_output: Annotated[
        int | None,
        typer.Option(metavar="BYTES", help="How much of each stream is kept for --json and `command show`."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, not the output.")
    ] = False,
) -> None:
    """Run a command, and exit with its code. Creates the sandbox if need be."""
    options = ExecOptions(user=user, cwd=cwd, env=parse_pairs(env, "--env"), shell=shell, id=command_id)
    options["encoding"] = "utf-8" if as_json else "base64"
    options["keep_stdin_open"] = (not background and has_stdin()) if stdin is None else stdin
    if timeout is not None:
        options["timeout"] = parse_seconds(timeout, "--timeout")
    if max_output is not None:
        options["max_output"] = max_output
    command = words[0] if len(words) == 1 and not re.fullmatch(r"[\w@%+:,./-]+", words[0]) else words

    with exit_on_error(SANDBOXD_FAILED):
        box = Client().sandbox(name)
        if box.created:
            print_message(f"Created sandbox {name}.")
        if background:
            started = box.spawn(command, **options)
            print_notices(started)
            return print_json(started) if as_json else print_line(started.id)
        result = _run_attached(box, command, options, echo=not as_json)
        print_notices(result)
        if as_json:
            print_json(result.model_dump(exclude={"type"}))
    raise typer.Exit(result.exit_code)


def _run_attached(
    box: Sandbox, command: str | Sequence[str], options: ExecOptions, *, echo: bool
) -> ExitEvent:
    forwarder = _Forwarder(box)
    with closing(box.stream(command, **options)) as events:
        for event in events:
            match event:
                case StartEvent():
                    forwarder.attach(event.id, options["keep_stdin_open"])
                case OutputEvent() if echo:
                    forwarder.echo(event)
                case ExitEvent():
                    if forwarder.input_error:
                        raise forwarder.input_error
                    return event
    raise ConnectionFailedError("connection_failed", "The stream ended before the command did.")


class _Forwarder:
    """Its threads are daemons, since they may wait for input or signals that never come."""

    def __init__(self, box: Sandbox) -> None:
        self.input_error: SandboxdError | OSError | None = None
        self._box = box
        self._signals: SimpleQueue[Signals] = SimpleQueue()  # the one queue that is safe in a handler
        self._signal_count = 0
        for number in FORWARDED_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._on_signal)
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # or reading the terminal suspends `exec ... &`

    def attach(self, command_id: str, stdin: bool) -> None:
        self._id = command_id
        Thread(target=self._forward_signals, daemon=True).start()
        if stdin:
            Thread(target=self._forward_input, daemon=True).start()

    def echo(self, event: OutputEvent) -> None:
        try:
            write_event(event)
        except OSError:  # nobody reads any more, and a disconnect alone never ends a command
            with suppress(SandboxdError):
                self._box.signal(self._id, signal.SIGTERM)
            raise

    def _on_signal(self, number: int, _: object) -> None:
        self._signal_count += 1
        if self._signal_count == 2:
            print_message("Once more kills the command.")
        elif self._signal_count >= 3:
            signal.signal(number, signal.SIG_DFL)  # a way out, should the daemon hang
            number = signal.SIGKILL
        self._signals.put(Signals(number))

    def _forward_signals(self) -> None:
        while True:
            try:
                self._box.signal(self._id, self._signals.get())
            except SandboxdError as error:
                report_error(error)

    def _forward_input(self) -> None:
        try:
            self._box.write_stdin(self._id, b"", close=True, offset=self._send_input())
        except (SandboxdError, OSError) as error:
            if getattr(error, "code", None) != "stdin_closed":
                self.input_error = error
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
