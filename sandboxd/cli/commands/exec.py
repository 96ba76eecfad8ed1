"""`exec`: runs a command, and connects it to this process's output, input and signals."""

import errno
import os
import re
import signal
from collections.abc import Sequence
from contextlib import closing, suppress
from queue import SimpleQueue
from signal import Signals
from threading import Thread
from typing import Annotated

import typer

from ...client import Client, Sandbox
from ...client.events import Event
from ...client.resources.commands import ExecOptions
from ...errors import ConnectionFailedError, SandboxdError
from ..errors import SANDBOXD_FAILED, exit_on_error, report_error
from ..options import Cwd, Env, Name, User, parse_pairs, parse_seconds
from ..output.format import print_json, print_notices, write_event
from ..output.stdio import STDIN, has_stdin, print_line, print_message, read_stdin

FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def execute(
    name: Name,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="CMD", help="The command: a program and its arguments, or one quoted bash script."
        ),
    ],
    user: User = None,
    cwd: Cwd = None,
    env: Env = None,
    shell: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this named shell, which keeps its directory and variables."),
    ] = None,
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="SECONDS|never", help="Kill it after this long. Default: 300, or never with --background."
        ),
    ] = None,
    command_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Set the command's id. An id never runs twice.")
    ] = None,
    background: Annotated[bool, typer.Option("--background", help="Print its id, and do not wait.")] = False,
    stdin: Annotated[
        bool | None,
        typer.Option(
            help="Pass stdin to the command. With --background, `command write` supplies the input. "
            "Default: on in the foreground, off in the background."
        ),
    ] = None,
    max_output: Annotated[
        int | None,
        typer.Option(metavar="BYTES", help="Store this much of each stream for --json and `command show`."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the result as JSON, not the output.")
    ] = False,
) -> None:
    """Run a command, and exit with its code. Creates the sandbox if it does not exist."""
    options = ExecOptions(user=user, cwd=cwd, env=parse_pairs(env, "--env"), shell=shell, id=command_id)
    options["encoding"] = "utf-8" if as_json else "base64"
    options["keep_stdin_open"] = (not background and has_stdin()) if stdin is None else stdin
    if timeout is not None:
        options["timeout"] = parse_seconds(timeout, "--timeout")
    if max_output is not None:
        options["max_output"] = max_output
    is_script = len(words) == 1 and not re.fullmatch(r"[\w@%+:,./-]+", words[0])  # not a bare program name
    command = words[0] if is_script else words

    with exit_on_error(SANDBOXD_FAILED):
        box = Client().sandbox(name)
        if box.created:
            print_message(f"Created sandbox {name}.")
        if background:
            started = box.spawn(command, **options)
            print_notices(dict(started))
            return print_json(started) if as_json else print_line(started.id)
        result = _run_attached(box, command, options, echo=not as_json)
        print_notices(result)
        if as_json:
            print_json({key: value for key, value in result.items() if key != "type"})
    raise typer.Exit(result["exit_code"])


def _run_attached(box: Sandbox, command: str | Sequence[str], options: ExecOptions, *, echo: bool) -> Event:
    """Run a command until it exits, forwarding our stdin and signals, and with `echo` its output."""
    forwarder = _Forwarder(box)
    with closing(box.stream_json(command, **options)) as events:
        for event in events:
            match event["type"]:
                case "start":
                    forwarder.attach(event["id"], options["keep_stdin_open"])
                case "stdout" | "stderr" if echo:
                    forwarder.echo(event)
                case "exit":
                    if forwarder.input_error:
                        raise forwarder.input_error
                    return event
    raise ConnectionFailedError("connection_failed", "The stream ended before the command did.")


class _Forwarder:
    """Forwards our signals and stdin to a running command, and its output to us.

    The third signal kills the command. The threads are daemon threads, because they may wait for input or
    signals that never come.
    """

    def __init__(self, box: Sandbox) -> None:
        self.input_error: SandboxdError | OSError | None = None
        self._box = box
        self._signals: SimpleQueue[Signals] = SimpleQueue()  # reentrant, so safe in a signal handler
        self._signal_count = 0
        for number in FORWARDED_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._on_signal)
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # or reading the terminal would suspend `exec ... &`

    def attach(self, command_id: str, stdin: bool) -> None:
        self._id = command_id
        Thread(target=self._forward_signals, daemon=True).start()
        if stdin:
            Thread(target=self._forward_input, daemon=True).start()

    def echo(self, event: Event) -> None:
        try:
            write_event(event)
        except OSError:  # our reader is gone, and disconnecting would not end the command
            with suppress(SandboxdError):
                self._box.signal(self._id, signal.SIGTERM)
            raise

    def _on_signal(self, number: int, _: object) -> None:
        self._signal_count += 1
        if self._signal_count == 2:
            print_message("Once more kills the command.")
        elif self._signal_count >= 3:
            signal.signal(number, signal.SIG_DFL)  # so that one more ends us, if the daemon hangs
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
                self._signals.put(signal.SIGTERM)  # or it would treat partial input as complete

    def _send_input(self) -> int:
        """Send all of stdin to the command, and return the number of bytes sent."""
        offset = 0  # with offsets, a rerun with the same --id cannot deliver the same input twice
        try:
            for part in read_stdin():
                self._box.write_stdin(self._id, part, offset=offset)
                offset += len(part)
        except OSError as error:
            # Treat a background job's terminal (EIO) and nohup's write-only stdin (EBADF) as empty input.
            if error.errno != errno.EBADF and not (error.errno == errno.EIO and os.isatty(STDIN)):
                error.filename = "stdin"
                raise
        return offset
