"""Writes to the terminal: the model's text to stdout and all else to stderr, with control codes escaped."""

import re

from rich.console import Console

from .markdown import MarkdownStream

# Control characters, marks that reorder text, and lone surrogates.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Return `text` with every character that a terminal would act on replaced by its escape."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], re.sub(r"\r\n?", "\n", text))


class Screen:
    """The terminal. Text from a different source always starts on a new line."""

    def __init__(self, *, text_to_stdout: bool = True, markdown: bool = False) -> None:
        self.err = Console(stderr=True)
        self.out = Console() if text_to_stdout else self.err
        if not self.out.is_terminal:
            self.out.width = 200  # so that a table in a pipe keeps its ids whole
        self.source: object = None
        """What wrote the last text: "model", a call's id, or another marker."""
        self._markdown = MarkdownStream(self.out) if markdown and self.out.is_terminal else None
        self._mid_line: Console | None = None

    def write_reply(self, text: str) -> None:
        """Write a piece of the model's reply."""
        if not self._markdown:
            return self.write("model", text, console=self.out)
        if self.source != "model":
            self.end_line()
        self.source = "model"
        return self._markdown.add(_encodable(escape_controls(text), self.out))

    def line(self, text: str, style: str | None = None, console: Console | None = None) -> None:
        self.end_line()
        self.write(None, f"{text}\n", style, console)

    def write(
        self, source: object, text: str, style: str | None = None, console: Console | None = None
    ) -> None:
        if not text:
            return
        if source != self.source:
            self.end_line()
        console, text = console or self.err, escape_controls(text)
        # Unlike `print`, `out` reads no markup and wraps no lines.
        console.out(_encodable(text, console), style=style, highlight=False, end="")
        self.source, self._mid_line = source, None if text.endswith("\n") else console

    def end_line(self) -> None:
        if self._markdown:
            self._markdown.close()
        if self._mid_line:
            self._mid_line.out()
            self._mid_line = None


def _encodable(text: str, console: Console) -> str:
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)
