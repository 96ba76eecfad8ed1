"""Tables and JSON."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from pydantic_core import to_jsonable_python

from .streams import STDOUT, harmless, show


def show_json(value: object) -> None:
    show(json.dumps(value, indent=2, default=to_jsonable_python))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console  # here, so that `exec` does not wait for it
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold") for title in header)
    table = Table(*columns, box=None, pad_edge=False, show_header=any(header))
    for row in rows:
        table.add_row(*(Text(harmless(_cell(value))) for value in row))  # Text is never read as markup
    console = Console(width=None if os.isatty(STDOUT) else sys.maxsize)  # in a pipe, a row is one line
    with console.capture() as captured:
        console.print(table)
    show("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.10g}"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
        case Mapping():
            return ", ".join(f"{key}={item}" for key, item in value.items()) or "-"
    return str(value)
