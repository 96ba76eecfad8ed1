"""Shrinks a long thread, by clearing old results or by starting a fresh thread from a summary or a handoff.

Each of these invalidates the prompt cache once, so none is on by default.
"""

import re
from typing import Literal

from ..events import Notice
from ..history import entries
from ..history.conversation import Compaction, Conversation, sources_of, text_of
from ..prompt.system import start_thread
from ..prompt.workspace import read_workspace
from .model_step import request_aside
from .state import Run
from .updates import update_tools

SUMMARIZE = """\
This thread is about to be replaced by your summary of it, so write that now, and call no tool. Say what has \
been done and found, what was decided and why, what failed, and exactly what comes next. Give the paths and \
sources that matter. The user's messages are kept for you."""

MAX_PATHS, MAX_PATH_LENGTH = 500, 300
_URL = re.compile(r"https?://[^\s<>\"'`)\]]+")
_WORD = re.compile(r"[\w./~@+-]+")
_PATH = re.compile(r"/\w|\w\.[A-Za-z]\w{0,7}$")


async def compact_if_needed(run: Run) -> None:
    """Shrink the thread before the next request, if the model has handed off or the prompt is too large."""
    conversation = run.conversation
    clear_results, summarize = run.definition.clear_results, run.definition.summarize
    if conversation.handoff:
        await _start_fresh_thread(run, "handoff", conversation.handoff)
        return
    if not conversation.messages.ends_with_user or conversation.messages.search_pending:
        return
    if summarize and _is_due(conversation, "summary", summarize.after_tokens):
        if summary := await request_aside(run, SUMMARIZE):
            await _start_fresh_thread(run, "summary", summary)
            return
        conversation.tokens_after["summary"] = conversation.prompt_tokens
        run.emit(Notice("The model gave no summary, so the thread stays as it is."))
    if clear_results and _is_due(conversation, "clearing", clear_results.after_tokens):
        run.log.add(entries.Cleared(keep=clear_results.keep))


def _is_due(conversation: Conversation, method: Compaction, after_tokens: int) -> bool:
    """Return whether the prompt is large enough to be compacted by `method`.

    After a compaction the prompt must grow by half of `after_tokens` before the next. Otherwise a prompt that
    cannot get small enough would be compacted, and lose its cache, in every round.
    """
    if method not in conversation.tokens_after:
        return conversation.prompt_tokens >= after_tokens
    if (size_after := conversation.tokens_after[method]) is None:
        return False
    return conversation.prompt_tokens >= max(after_tokens, size_after + after_tokens / 2)


async def _start_fresh_thread(run: Run, reason: Literal["handoff", "summary"], brief: str) -> None:
    """Replace the thread with one that has only the user's messages and the model's `brief`."""
    conversation, definition = run.conversation, run.definition
    run.workspace = await read_workspace(run.sandbox, definition.skills, memory=definition.memory)
    parts = ["This conversation goes on from an earlier thread. The user's messages so far, word for word:"]
    parts += [f"<user_message>\n{turn.prompt}\n</user_message>" for turn in conversation.turns]
    parts.append(f"Your {reason} from that thread:\n<{reason}>\n{brief}\n</{reason}>")
    if reason == "summary":
        references = _references(conversation)
        parts += [f"{title}:\n" + "\n".join(items) for title, items in references.items() if items]
    parts.append("Carry on with the user's last message.")
    start_thread(run.log, run.instructions, run.workspace, reason)
    update_tools(run)
    await run.log.save(entries.Prompt(text="\n\n".join(parts)))
    run.emit(Notice(f"The work goes on in a fresh thread, from a {reason}."))


def _references(conversation: Conversation) -> dict[str, list[str]]:
    """Collect the paths and sources that the model has mentioned, since its summary may forget some."""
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
    return [word for word in words if len(word) <= MAX_PATH_LENGTH and _PATH.search(word)]
