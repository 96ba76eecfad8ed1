"""Renders Markdown as it streams. Finished blocks are printed once, and only the last block is redrawn."""

import time

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment

FPS = 20  # redraws per second

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def _render(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")  # so that a link's URL is printed
    markdown.parsed = _PARSER.parse(text)  # Rich's own parser would drop <anything> as HTML
    return markdown


class MarkdownStream:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._unfinished = ""
        self._live: Live | None = None
        self._next_split = 0.0

    def add(self, text: str) -> None:
        self._unfinished += text
        if not self._live:
            self._live = Live(self, console=self._console, transient=True, refresh_per_second=FPS)
            self._live.start()
        if time.monotonic() >= self._next_split:
            began = time.monotonic()
            self._print_finished()
            self._next_split = time.monotonic() + max(1 / FPS, 10 * (time.monotonic() - began))

    def close(self) -> None:
        text, self._unfinished = self._unfinished, ""
        if self._live:
            self._live.stop()
            self._live = None
        if text.strip():
            self._console.print(_render(text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Render the end of the unfinished block, since lines that scroll off cannot be redrawn."""
        for line in console.render_lines(_render(self._unfinished), options, pad=False)[2 - console.height :]:
            yield from line
            yield Segment.line()

    def _print_finished(self) -> None:
        *lines, _ = self._unfinished.split("\n")  # a partial last line may still join the previous block
        starts = [token.map[0] for token in _PARSER.parse("\n".join(lines)) if token.level == 0 and token.map]
        if len(starts) > 1:
            done = "\n".join(lines[: starts[-1]]) + "\n"
            self._unfinished = self._unfinished[len(done) :]
            self._console.print(_render(done), "")
