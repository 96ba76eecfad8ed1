"""Formats usage, the result of an undo, conversations and messages for the terminal."""

from collections.abc import Sequence
from typing import Any, cast

from anthropic.types import MessageParam
from rich.table import Table
from rich.text import Text

from ..history.store import ConversationInfo
from ..history.undo import UndoResult
from ..results import ToolCall, Usage
from ..runner.report import describe_call
from .screen import Screen, escape_controls

MAX_LISTED_PATHS = 40


def format_cost(usage: Usage) -> str:
    return "cost unknown" if usage.cost is None else f"${usage.cost:.{2 if usage.cost >= 1 else 4}f}"


def format_usage(usage: Usage) -> str:
    searches = f", {usage.web_searches} searches" if usage.web_searches else ""
    return (
        f"{format_cost(usage)}; {usage.prompt_tokens:,} tokens in, {usage.cache_read_ratio:.0%} of them "
        f"from the cache; {usage.output_tokens:,} out{searches}"
    )


def show_undo(screen: Screen, sandbox: str, undone: UndoResult, *, dry_run: bool = False) -> None:
    prompt = " ".join(undone.prompt[:80].split())
    screen.line(f"{'Would take' if dry_run else 'Took'} back {prompt!r}.", console=screen.out)
    verbs = {"added": "remove ", "modified": "revert ", "deleted": "restore"}
    for change in undone.changes[:MAX_LISTED_PATHS]:
        screen.line(f"  {verbs.get(change.change, 'undo   ')} {change.path}", console=screen.out)
    if (more := len(undone.changes) - MAX_LISTED_PATHS) > 0:
        screen.line(f"  and {more:,} more", console=screen.out)
    screen.line(undone.warning, console=screen.out)
    if not dry_run:
        screen.line(f"To get the files back: sandboxd rollback {sandbox} {undone.replaced_snapshot}", "dim")


def show_conversations(screen: Screen, infos: Sequence[ConversationInfo]) -> None:
    if not infos:
        return screen.line("There are no conversations.")
    table = Table(box=None, pad_edge=False)
    for title in ("ID", "SANDBOX", "STATUS", "TURNS", "COST", "USED", "TITLE"):
        table.add_column(title, no_wrap=title != "TITLE")
    for info in infos:
        cost, used = format_cost(info.usage), f"{info.updated_at.astimezone():%Y-%m-%d %H:%M}"
        cells = info.id, info.sandbox, info.status, str(info.turns), cost, used, info.title
        table.add_row(*(Text(escape_controls(cell)) for cell in cells))
    return screen.out.print(table)


def show_history(screen: Screen, messages: Sequence[MessageParam]) -> None:
    for message in messages:
        for block in cast(list[dict[str, Any]], message["content"]):
            if block["type"] == "tool_use":
                screen.line(describe_call(ToolCall("", block["name"], block["input"])), "cyan", screen.out)
            elif block["type"] == "text" and message["role"] == "assistant":
                screen.write_reply(block["text"])
            elif block["type"] == "text" and not block["text"].startswith("<notice>"):
                screen.line(f"> {block['text']}", "bold", screen.out)
        screen.end_line()
