"""Ways to make a long thread smaller. Each loses the cache once, so none is on by default."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ..errors import check_count
from ..events import Notice
from ..history import entries
from ..history.conversation import Conversation, sources_of, text_of
from ..prompt import system, workspace
from .model_step import request_aside

if TYPE_CHECKING:
    from .state import Run

SUMMARIZE = """\
This thread is about to be replaced by your summary of it, so write that now, and call no tool. Say what has \
been done and found, what was decided and why, what failed, and exactly what comes next. Give the paths and \
sources that matter. The user's messages are kept for you."""

MAX_PATHS = 500
_URL = re.compile(r"https?://[^\s<>\"'`)\]]+")
_WORD = re.compile(r"[\w./~@+-]+")
_PATH = re.compile(r"/\w|\w\.[A-Za-z]\w{0,7}$")


@dataclass(frozen=True, kw_only=True)
class ClearResults:
    """Once a prompt has `after_tokens`, leave out all results but the last `keep`. Skills stay."""

    after_tokens: int = 80_000
    keep: int = 5

    def __post_init__(self) -> None:
        check_count(self.after_tokens, "after_tokens")
        check_count(self.keep, "keep", minimum=0)


@dataclass(frozen=True, kw_only=True)
class Summarize:
    """Once a prompt has `after_tokens`, go on in a fresh thread from the model's summary."""

    after_tokens: int = 150_000

    def __post_init__(self) -> None:
        check_count(self.after_tokens, "after_tokens")


async def compact_if_needed(run: "Run") -> None:
    conversation, clearing, summarizing = (
        run.conversation,
        run.definition.clear_results,
        run.definition.summarize,
    )
    if conversation.handoff:
        return await _start_fresh_thread(run, "handoff", conversation.handoff)
    if not conversation.messages.ends_with_user or conversation.messages.search_pending:
        return None
    if summarizing and _is_due(conversation, "summary", summarizing.after_tokens):
        if summary := await request_aside(run, SUMMARIZE):
            return await _start_fresh_thread(run, "summary", summary)
        conversation.tokens_after["summary"] = conversation.prompt_tokens
        run.emit(Notice("The model gave no summary, so the thread stays as it is."))
    if clearing and _is_due(conversation, "clearing", clearing.after_tokens):
        run.log.add(entries.Cleared(keep=clearing.keep))
    return None


def _is_due(conversation: Conversation, method: str, after_tokens: int) -> bool:
    """Not again until the prompt has grown, or one that cannot get small enough would lose every cache."""
    if method not in conversation.tokens_after:
        return conversation.prompt_tokens >= after_tokens
    size_after = conversation.tokens_after[method]
    return size_after is not None and conversation.prompt_tokens >= max(
        after_tokens, size_after + after_tokens / 2
    )


async def _start_fresh_thread(run: "Run", reason: Literal["handoff", "summary"], brief: str) -> None:
    conversation = run.conversation
    run.workspace = await workspace.read(run.sandbox, run.definition.skills, memory=run.definition.memory)
    parts = ["This conversation goes on from an earlier thread. The user's messages so far, word for word:"]
    parts += [f"<user_message>\n{turn.prompt}\n</user_message>" for turn in conversation.turns]
    parts.append(f"Your {reason} from that thread:\n<{reason}>\n{brief}\n</{reason}>")
    if reason == "summary":
        parts += [
            f"{title}:\n" + "\n".join(items) for title, items in _references(conversation).items() if items
        ]
    parts.append("Carry on with the user's last message.")
    system.start_thread(run, reason)
    system.update_tools(run)
    await run.log.save(entries.Prompt(text="\n\n".join(parts)))
    run.emit(Notice(f"The work goes on in a fresh thread, from a {reason}."))


def _references(conversation: Conversation) -> dict[str, list[str]]:
    """Gathered here rather than left to the summary, which may forget some."""
    cited: list[str] = []
    used: list[str] = []
    sources: dict[str, str] = {}
    for entry in conversation.entries:
        if entry.kind == "reply":
            text = text_of(entry.content)
            sources |= {url.rstrip(".,;:"): "" for url in _URL.findall(text)} | sources
            sources |= {source.url: source.title for source in sources_of(entry.content)}
            cited += _paths(text)
            inputs = (block["input"].values() for block in entry.content if block["type"] == "tool_use")
            used += [path for values in inputs for value in values for path in _paths(str(value))]
        elif entry.kind == "result" and entry.path:
            used.append(entry.path)
    latest = list(dict.fromkeys(reversed(used)))[:MAX_PATHS]
    return {
        "Paths that you cited or used": sorted({*cited, *latest}),
        "Sources that you cited": [f"{url} {title}".strip() for url, title in sources.items()],
    }


def _paths(text: str) -> list[str]:
    words = (word.rstrip(".") for word in _WORD.findall(_URL.sub(" ", text)))
    return [word for word in words if len(word) <= 300 and _PATH.search(word)]
