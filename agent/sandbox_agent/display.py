"""Showing a run in a terminal. The model's text goes to stdout, and all else to stderr."""

import json
import re

from rich.console import Console

from . import events
from .results import RunResult

SHOWN_OUTPUT = 8_000  # characters of each call

# Control characters, marks that reorder text, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text`, with all that a terminal would act on spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], re.sub(r"\r\n?", "\n", text))


class Display:
    def __init__(self, *, text_to_stdout: bool) -> None:
        self._err = Console(stderr=True)
        self._out = Console() if text_to_stdout else self._err
        self._numbers: dict[str, int] = {}
        self._shown: dict[str, int] = {}
        self._source: object = None
        self._mid_line: Console | None = None
        self.result: RunResult | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Text(delta):
                self._write(events.Text, delta, console=self._out)
            case events.Thinking(delta):
                self._write(events.Thinking, delta, "dim italic")
            case events.Retry(reason):
                self.line(f"The reply broke off ({reason}). Asking again.", "yellow")
            case events.ToolStart(id, name, arguments):
                self._numbers[id], self._shown[id] = max(self._numbers.values(), default=0) + 1, 0
                command = arguments.get("command") if name == "bash" else None
                what = f"$ {command}" if command else f"{name} {json.dumps(arguments)}"
                self.line(f"[{self._numbers[id]}] {what}", "bold cyan")
                self._source = id
            case events.ToolOutput(id, delta):
                self._output(id, delta)
            case events.ToolEnd(id, summary, is_error):
                self.line(f"[{self._numbers[id]}] {summary}", "red" if is_error else "dim")
            case events.Finish(result):
                self.result = result
                self._end_line()
                if result.status != "completed":
                    self.line(f"Stopped ({result.status}): {' '.join(str(result.detail).split())}", "red")

    def line(self, text: str, style: str | None = None) -> None:
        self._end_line()
        self._write(None, f"{text}\n", style)

    def _output(self, id: str, delta: str) -> None:
        room = SHOWN_OUTPUT - self._shown[id]
        self._shown[id] += len(delta)
        if room > 0:
            if self._source != id:  # calls overlap, so say whose output this is
                self.line(f"[{self._numbers[id]}]", "cyan")
            self._write(id, delta[:room])
        if 0 <= room < len(delta):
            self.line(f"[{self._numbers[id]}] The rest of the output is not shown.", "dim")

    def _write(
        self, source: object, text: str, style: str | None = None, console: Console | None = None
    ) -> None:
        if not text:
            return
        if source != self._source:
            self._end_line()
        console, text = console or self._err, inert(text)
        # Unlike `print`, `out` reads no markup and wraps no lines.
        encodable = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
        console.out(encodable, style=style, highlight=False, end="")
        self._source, self._mid_line = source, None if text.endswith("\n") else console

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line.out()
            self._mid_line = None
