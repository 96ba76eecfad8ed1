"""Tables, JSON, and values as people read them."""

import json
import os
import shlex
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from pydantic_core import to_jsonable_python

from ...models import CommandInfo, ExecResult, FileInfo, OutputEvent, TreeEntry
from .stdio import STDERR, STDOUT, harmless, say, show, write

UNBROKEN = ("ID", "SNAPSHOT", "LINK")  # columns whose values get copied
KINDS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK, "fifo": stat.S_IFIFO}
KINDS |= {"socket": stat.S_IFSOCK, "device": stat.S_IFCHR}


def show_json(value: object) -> None:
    show(json.dumps(value, indent=2, default=to_jsonable_python))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console  # here, so that `exec` does not wait for it
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold", no_wrap=title in UNBROKEN) for title in header)
    table = Table(*columns, box=None, pad_edge=False, show_header=any(header))
    for row in rows:
        table.add_row(*(Text(harmless(_cell(value))) for value in row))  # Text is never read as markup
    console = Console(width=None if os.isatty(STDOUT) else sys.maxsize)  # in a pipe, a row is one line
    with console.capture() as captured:
        console.print(table)
    show("\n".join(line.rstrip() for line in captured.get().splitlines()))


def echo(event: OutputEvent) -> None:
    if event.skipped:
        say(f"Skipped {event.skipped} bytes of {event.type}, which the sandbox did not keep.")
    write(STDOUT if event.type == "stdout" else STDERR, event.data_bytes)


def report(command: ExecResult | CommandInfo) -> None:
    """What neither the output nor the exit code tells."""
    for notice in command.notices:
        say(notice)
    if command.timed_out:
        say("The command timed out, and was killed. --timeout gives it longer.")
    if command.out_of_memory:
        say("The command ran out of memory. `sandboxd update --memory-mb` gives the sandbox more.")


def attributes(entry: TreeEntry | FileInfo) -> tuple[str, str, str]:
    mode = KINDS.get(entry.type, 0) | int(entry.mode, 8)
    return stat.filemode(mode), f"{entry.uid}:{entry.gid}", size(entry.size)


def entry_name(entry: TreeEntry | FileInfo) -> str:
    return (
        f"{entry.name} -> {entry.target}" if entry.target else entry.name + "/" * (entry.type == "directory")
    )


def suggest(lead: str, *words: str) -> None:
    """A command to paste into a shell."""
    show(f"{lead}\n  sandboxd {' '.join(map(_quoted, words))}")


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds and seconds % length == 0:
            return counted(seconds // length, unit)
    return counted(seconds, "second")


def counted(number: float, thing: str) -> str:
    return f"{number:.10g} {thing}{'s' * (number != 1)}"


def size(count: int) -> str:
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} B"


def savings(whole: int, stored: int) -> str:
    """Rounded down, so that 100% means that nothing was stored."""
    saved = max(0, whole - stored)
    return f"{size(saved)} ({saved * 1000 // (whole or 1) / 10:g}%)"


def _quoted(word: str) -> str:
    if harmless(word) == word:
        return shlex.quote(word)
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\{b:03o}" for b in word.encode())
    return f"$'{''.join(spelled)}'"


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case datetime():
            return moment(value)
        case Mapping():
            return ", ".join(f"{key}={item}" for key, item in value.items()) or "-"
    return str(value)
