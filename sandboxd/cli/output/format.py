"""Formats and prints tables, JSON, values, and the output of a sandbox's commands."""

from __future__ import annotations

import base64
import json
import os
import shlex
import shutil
import stat
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from ... import models
from ...client.events import Event
from .stdio import STDERR, STDOUT, print_line, print_message, sanitize, write

UNWRAPPED_COLUMNS = ("ID", "SNAPSHOT", "LINK")  # users copy these values
FILE_TYPES = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK, "fifo": stat.S_IFIFO}
FILE_TYPES |= {"socket": stat.S_IFSOCK, "device": stat.S_IFCHR}


def print_json(value: object) -> None:
    print_line(json.dumps(value, indent=2, default=_as_json))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as aligned columns. A header of empty strings is left out. In a pipe, a row is one line."""
    from rich.cells import cell_len  # imported late, so that `exec` starts faster

    cells = [[sanitize(_format_cell(value)) for value in row] for row in rows]
    cells = [row + [""] * (len(header) - len(row)) for row in cells]
    everything = [header, *cells] if any(header) else cells
    widths = [max(map(cell_len, column)) for column in zip(*everything, strict=True)]
    lines = [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in everything
    ]
    if lines and os.isatty(STDOUT) and cell_len(lines[0]) > shutil.get_terminal_size().columns:
        lines = _fold_table(header, cells)
    print_line("\n".join(line.rstrip() for line in lines))


def _fold_table(header: Sequence[str], rows: list[list[str]]) -> list[str]:
    """Lay out a table that is wider than the terminal."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold", no_wrap=title in UNWRAPPED_COLUMNS) for title in header)
    table = Table(*columns, box=None, pad_edge=False, show_header=any(header), header_style="")
    for row in rows:
        table.add_row(*map(Text, row))  # Text is never read as markup
    with (console := Console()).capture() as captured:
        console.print(table)
    return captured.get().splitlines()


def write_event(event: Event) -> None:
    """Write a part of a command's output to our own stdout or stderr."""
    if event["skipped"]:
        print_message(f"Skipped {event['skipped']} bytes of {event['type']}, which the sandbox did not keep.")
    data = base64.b64decode(event["data"]) if event["encoding"] == "base64" else event["data"].encode()
    write(STDOUT if event["type"] == "stdout" else STDERR, data)


def print_notices(command: Event) -> None:
    """Print on stderr what a command's output and exit code do not show, such as a timeout."""
    for notice in command["notices"]:
        print_message(notice)
    if command["timed_out"]:
        print_message("The command timed out, and was killed. --timeout gives it longer.")
    if command["out_of_memory"]:
        print_message("The command ran out of memory. `sandboxd update --memory-mb` gives the sandbox more.")


def file_columns(entry: models.TreeEntry | models.FileInfo) -> tuple[str, str, str]:
    """Return a file's mode, owner and size, as `ls -l` shows them."""
    mode = FILE_TYPES.get(entry.type, 0) | int(entry.mode, 8)
    return stat.filemode(mode), f"{entry.uid}:{entry.gid}", format_size(entry.size)


def print_files(entries: Iterable[models.TreeEntry | models.FileInfo]) -> None:
    """Print a directory's entries as a table, much as `ls -l` does."""
    rows = []
    for entry in entries:
        name = f"{entry.name}/" if entry.type == "directory" else entry.name
        label = f"{entry.name} -> {entry.target}" if entry.target else name
        rows.append((*file_columns(entry), entry.modified_at, label))
    print_table(("MODE", "OWNER", "SIZE", "MODIFIED", "NAME"), rows)


def suggest_command(intro: str, *words: str) -> None:
    """Print `intro`, and then a sandboxd command that is quoted for pasting into a shell."""
    print_line(f"{intro}\n  sandboxd {' '.join(map(_shell_quote, words))}")


def format_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def format_duration(seconds: float) -> str:
    """Format seconds in the largest unit that divides them exactly."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds and seconds % length == 0:
            return plural(seconds // length, unit)
    return plural(seconds, "second")


def plural(number: float, noun: str) -> str:
    """Return a number with its noun, such as "1 pack" or "2 packs"."""
    return f"{number:.10g} {noun}{'' if number == 1 else 's'}"


def format_size(count: int) -> str:
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} B"


def format_savings(full_size: int, stored: int) -> str:
    """Format the bytes saved against a full copy. Rounds down, so 100% means that nothing was stored."""
    saved = max(0, full_size - stored)
    return f"{format_size(saved)} ({saved * 1000 // (full_size or 1) / 10:g}%)"


def _as_json(value: object) -> object:
    from pydantic_core import to_jsonable_python  # imported late, so that `exec` starts faster

    return to_jsonable_python(value)


def _shell_quote(word: str) -> str:
    """Quote a word for a shell. Control characters get octal escapes, so the result is safe to print."""
    if sanitize(word) == word:
        return shlex.quote(word)
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\{b:03o}" for b in word.encode())
    return f"$'{''.join(escaped)}'"


def _format_cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case datetime():
            return format_time(value)
        case Mapping():
            return ", ".join(f"{key}={item}" for key, item in value.items()) or "-"
    return str(value)
