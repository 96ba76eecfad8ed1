"""Shows a run's events in the terminal."""

from typing import Any

from .. import events
from ..results import RunResult, ToolCall
from ..runner.report import describe_call
from .screen import Screen

MAX_SHOWN_OUTPUT = 8_000  # characters of each call


class Display:
    """An `on_event` callback. It labels calls [1], [2] and so on, and holds the run's `result` at the end."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._labels: dict[str, str] = {}
        self._shown: dict[str, int] = {}
        self.result: RunResult[Any] | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Text(delta):
                self._screen.write_reply(delta)
            case events.Thinking(delta):
                self._screen.write(events.Thinking, delta, "dim italic")
            case events.Finish(result):
                self.result = result
                self._show_finish(result)
            case _:
                self._show_activity(event, "")

    def _show_activity(self, event: events.Event, parent: str) -> None:
        """Show any event but text and thinking, which are hidden for subagents. `parent` prefixes labels."""
        screen = self._screen
        match event:
            case events.Subagent(call, inner):
                prefix = f"{self._labels[call.id].strip('[]')}." if call.id in self._labels else ""
                self._show_activity(inner, prefix)
            case events.Retry(reason):
                screen.line(f"{reason} Trying again.", "yellow")
            case events.Notice(message):
                screen.line(message, "yellow")
            case events.Steered(text):
                screen.line(f"The agent has your message: {text}", "bold")
            case events.Search(query, sources, error):
                screen.line(f"Searched for {query!r}: {error or f'{len(sources)} pages'}.", "cyan")
            case events.ToolStart(call):
                self._show_start(call, parent)
            case events.ToolOutput(call, delta):
                self._show_output(call.id, delta)
            case events.ToolEnd(call, text, summary, is_error):
                if call.id not in self._labels:
                    self._show_start(call, parent)
                cause = text.splitlines()[0] if summary == "Failed." else summary
                screen.line(f"{self._labels[call.id]} {cause}", "red" if is_error else "dim")

    def _show_start(self, call: ToolCall, parent: str) -> None:
        label = self._labels.setdefault(call.id, f"[{parent}{len(self._labels) + 1}]")
        self._shown[call.id] = 0
        self._screen.line(f"{label} {describe_call(call)}", "bold cyan")
        self._screen.source = call.id

    def _show_output(self, id: str, delta: str) -> None:
        room = MAX_SHOWN_OUTPUT - self._shown[id]
        self._shown[id] += len(delta)
        if room > 0:
            if self._screen.source != id:  # calls overlap, so say whose output this is
                self._screen.line(self._labels[id], "cyan")
            self._screen.write(id, delta[:room])
        if 0 <= room < len(delta):
            self._screen.line(f"{self._labels[id]} The rest of the output is not shown.", "dim")

    def _show_finish(self, result: RunResult[Any]) -> None:
        self._screen.end_line()
        for path in dict.fromkeys(result.files.values()):
            self._screen.line(f"File: {path}", "dim")
        for source in result.sources:
            self._screen.line(f"Source: {source.title} {source.url}", "dim")
        if result.status not in ("completed", "needs_approval"):
            report = result.text.partition("\nThe model last said:")[0]  # that text is on the screen already
            first, _, calls = report.partition("\n")
            self._screen.line(first, "red")
            if result.status.startswith(("max_", "repetition")):
                self._screen.line(calls, "dim")
