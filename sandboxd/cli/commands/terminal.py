"""`shell` and `terminal ...`: connect the local terminal to one in a sandbox, as ssh does."""

from __future__ import annotations

import os
import re
import signal
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from typing import Annotated

import typer

from ... import models
from ...client import Client, Sandbox, Terminal
from ...errors import ConnectionFailedError, InvalidRequestError, SandboxdError, UnavailableError
from ..errors import SANDBOXD_FAILED, exit_on_error
from ..options import Env, Json, Name, User, command_group, parse_pairs
from ..output.format import print_json, print_table
from ..output.stdio import STDIN, STDOUT, print_message, read_stdin, write

app = command_group("List and close the terminals that `shell` opened.")

Id = Annotated[str, typer.Argument(metavar="ID", help="Its id.")]

# TERM values that Debian knows without extra packages. Nearly all other terminals understand xterm's codes.
KNOWN_TERMS = {"xterm", "screen", "tmux", "linux", "dumb"}
KNOWN_TERMS |= {"xterm-256color", "screen-256color", "tmux-256color"}
RECONNECT_TIMEOUT = 60  # seconds to wait for a daemon that is restarting

# Removed from replayed output: the local terminal would answer them, which types at the prompt.
TERMINAL_QUERIES = re.compile(rb"\x1b\[[>=?]?[0-9;]*(?:[cn]|\$p)|\x1b\][0-9;]+\?(?:\x07|\x1b\\)")
# Shows the cursor, and turns off colours, mouse reports and bracketed paste.
RESET_MODES = b"\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1006l\x1b[?2004l"
SWITCH_SCREEN = re.compile(rb"\x1b\[\?1049([hl])")  # h enters the full-screen buffer, and l leaves it
LEAVE_FULL_SCREEN = b"\x1b[?1049l"


def shell(
    name: Name,
    terminal: Annotated[
        str | None,
        typer.Option("--terminal", "-t", metavar="ID", help="Attach to this terminal, or open it."),
    ] = None,
    command: Annotated[
        str | None, typer.Option("--command", "-c", metavar="TEXT", help="Run this instead of a shell.")
    ] = None,
    user: User = None,
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Start in this directory.")] = None,
    env: Env = None,
) -> None:
    """Open a terminal in a sandbox.

    Creates the sandbox if it does not exist. To detach, press Enter, then ~ and a full stop.
    """
    with exit_on_error(SANDBOXD_FAILED):
        if not (os.isatty(STDIN) and os.isatty(STDOUT)):
            detail = "`shell` needs a terminal. For pipes, use `sandboxd exec`."
            raise InvalidRequestError("no_terminal", detail)
        variables = {"TERM": term} if (term := os.environ.get("TERM")) in KNOWN_TERMS else {}
        variables |= parse_pairs(env, "--env")
        box = Client().sandbox(name)
        if box.created:
            print_message(f"Created sandbox {name}.")
        cols, rows = os.get_terminal_size(STDOUT)
        info = box.open_terminal(
            terminal, command=command, user=user, cwd=cwd, env=variables, cols=cols or 80, rows=rows or 24
        )
        code = attach(box, info)
    if code is None:
        print_message(f"Detached. To go back: sandboxd shell {name} -t {info.id}")
    raise typer.Exit(code or 0)


@app.command("list")
def list_terminals(name: Name, as_json: Json = False) -> None:
    """List a sandbox's terminals."""
    terminals = Client().sandbox(name, create=False).terminals()
    if as_json:
        return print_json(terminals)
    rows = [(info.id, info.started_at, info.state, info.attached, info.command) for info in terminals]
    return print_table(("ID", "STARTED", "STATE", "ATTACHED", "COMMAND"), rows)


@app.command("close")
def close_terminal(name: Name, terminal: Id) -> None:
    """Close a terminal, and end all of its processes."""
    Client().sandbox(name, create=False).close_terminal(terminal)


class _Detached(Exception):
    """Raised in the main thread, by a signal handler, when the user detaches."""


def attach(box: Sandbox, info: models.TerminalInfo) -> int | None:
    """Attach to a terminal until it ends. Return its exit code, or None if the user detached."""
    attachment = _Attachment(box, info)
    with _raw_mode():
        try:
            return attachment.run()
        except _Detached:
            return None
        finally:
            if attachment.terminal.exit_code is None:
                leave = LEAVE_FULL_SCREEN if attachment.full_screen else b""
                write(STDOUT, leave + RESET_MODES + b"\r\n")


class _Attachment:
    """Copies keys to a remote terminal and its output back, and reconnects if the daemon restarts."""

    def __init__(self, box: Sandbox, info: models.TerminalInfo) -> None:
        self.terminal: Terminal = box.attach(info.id)
        self.full_screen = False
        self._box, self._info = box, info
        self._outgoing: SimpleQueue[bytes | None] = SimpleQueue()  # None is a resize

    def run(self) -> int | None:
        signal.signal(signal.SIGWINCH, lambda *_: self._outgoing.put(None))
        signal.signal(signal.SIGUSR1, _detach)
        Thread(target=self._read_keys, daemon=True).start()
        Thread(target=self._send, daemon=True).start()
        replayed = not self._info.created
        while True:
            try:
                self._sync_size(redraw=replayed)
                for data in self.terminal:
                    write(STDOUT, TERMINAL_QUERIES.sub(b"", data) if replayed else data)
                    if switches := SWITCH_SCREEN.findall(data):
                        self.full_screen = switches[-1] == b"h"
                    replayed = False
                return self.terminal.exit_code
            except (ConnectionFailedError, UnavailableError):
                self._reconnect()

    def _sync_size(self, *, redraw: bool = False) -> None:
        """Give the remote terminal the size of the local one."""
        cols, rows = os.get_terminal_size(STDOUT)
        if cols and rows:
            with suppress(SandboxdError):  # if the terminal has ended, the next read reports it
                if redraw:  # programs redraw only when the size changes
                    self.terminal.resize(cols, rows + 1)
                self.terminal.resize(cols, rows)

    def _reconnect(self) -> None:
        deadline = time.monotonic() + RECONNECT_TIMEOUT
        while True:
            time.sleep(0.25)
            try:
                self.terminal = self._box.attach(self._info.id, offset=self.terminal.offset)
                return
            except (ConnectionFailedError, UnavailableError):
                if time.monotonic() > deadline:
                    raise

    def _read_keys(self) -> None:
        """Queue typed keys until stdin ends or the user types `~.` at the start of a line. Then detach."""
        pending, line_start = b"", True
        with suppress(OSError):
            for data in _keystrokes():
                data, pending = pending + data, b""
                if len(data) <= 2 and line_start and data[:1] == b"~":  # typed, not pasted
                    if data == b"~.":
                        break
                    if data == b"~":  # the next key decides what it means
                        pending = data
                        continue
                    data = data.replace(b"~~", b"~")
                if data:
                    self._outgoing.put(data)
                    line_start = data.endswith((b"\r", b"\n"))
        os.kill(os.getpid(), signal.SIGUSR1)

    def _send(self) -> None:
        while True:
            keys = self._outgoing.get()
            with suppress(SandboxdError):  # drop keys typed while the connection is down
                if keys is None:
                    self._sync_size()
                else:
                    self.terminal.write(keys)


def _keystrokes() -> Iterator[bytes]:
    """Yield stdin, splitting short reads after Enter.

    Over a slow connection Enter arrives in one read with the keys after it, which would hide a `~.`.
    """
    for data in read_stdin():
        yield from data.splitlines(keepends=True) if len(data) <= 3 else [data]


def _detach(*_: object) -> None:
    raise _Detached


@contextmanager
def _raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(STDIN, termios.TCSADRAIN, saved)
