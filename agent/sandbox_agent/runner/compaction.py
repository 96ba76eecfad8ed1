"""Shrinks a long thread, by clearing old results or by starting a fresh thread from a summary or a handoff.

Each of these invalidates the prompt cache once, so by default they happen only when a request does not fit.
"""

import math
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Literal

from ..events import Notice
from ..history import entries, transcript
from ..history.conversation import SPARED_TOOLS, Compaction, Conversation, sources_of, text_of
from ..history.messages import Messages
from ..model.media import MAX_REQUEST_BYTES, MAX_REQUEST_PAGES
from ..prompt.system import start_thread
from ..prompt.workspace import read_workspace
from .model_step import request_aside
from .report import stop_report
from .state import Run
from .updates import update_tools

SUMMARIZE = """\
This thread is about to be replaced by your summary of it, so write that now, and call no tool. Say what has \
been done and found, what was decided and why, what failed, and exactly what comes next. Give the paths and \
sources that matter. The user's messages are kept for you."""

KEPT_AT_OVERFLOW = 2  # results
MAX_BRIEF, MAX_EARLIER_MESSAGES = 8000, 40_000  # characters, in a thread that follows an overflow
MAX_PATHS, MAX_PATH_LENGTH = 500, 300
_MEDIA_ERROR = re.compile(r"\b(images?|pdfs?|documents?)\b", re.IGNORECASE)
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
    _keep_media_within_limits(run)
    if not conversation.messages.ends_with_user or conversation.messages.search_pending:
        return
    must_summarize = summarize and _is_due(conversation, "summary", summarize.after_tokens)
    must_clear = clear_results and _is_due(conversation, "clearing", clear_results.after_tokens)
    if (must_summarize or must_clear) and _clear_seen_media(run):
        return  # the next reply tells whether that was enough
    if must_summarize:
        conversation.tokens_after["summary"] = conversation.prompt_tokens  # so that a failure is not repeated
        if summary := await request_aside(run, SUMMARIZE):
            await _start_fresh_thread(run, "summary", summary)
            return
        run.emit(Notice("The model gave no summary, so the thread stays as it is."))
    if clear_results and must_clear:
        run.log.add(entries.Cleared(keep=clear_results.keep))


async def make_room(run: Run) -> bool:
    """Shrink a thread that does not fit, by the mildest way that is left. Returns False if there is none.

    No way needs a request, since that would not fit either.
    """
    conversation, messages = run.conversation, run.conversation.messages
    if _clear_seen_media(run):
        run.emit(Notice("The conversation outgrew the model, so its old images were cleared."))
        return True
    trial = Messages()
    trial.items = list(messages.items)
    trial.clear_results(KEPT_AT_OVERFLOW, SPARED_TOOLS)
    if trial.items != messages.items:
        run.log.add(entries.Cleared(keep=KEPT_AT_OVERFLOW))
        run.emit(Notice("The conversation outgrew the model, so its old results were cleared."))
        return True
    has_reply = any(message["role"] == "assistant" for message in messages.items)
    if not has_reply and conversation.thread_turn == len(conversation.turns):
        return False  # a fresh thread would be no shorter
    report = stop_report(conversation, "context_window", "The thread grew too long for you to summarize it.")
    await _start_fresh_thread(run, "summary", report[:MAX_BRIEF], MAX_EARLIER_MESSAGES)
    return True


def drop_refused_media(run: Run, reason: str) -> bool:
    """Leave out all images and PDFs if the API has refused one, since it would refuse every later request."""
    if not (run.conversation.messages.media() and _MEDIA_ERROR.search(reason)):
        return False
    message = f"The model cannot be shown the images and PDFs so far, so they are left out. {reason}"
    run.log.add(entries.MediaCleared(keep=0), entries.Note(text=message))
    run.emit(Notice(message))
    return True


def _clear_seen_media(run: Run) -> bool:
    messages = run.conversation.messages
    if len(messages.media()) <= (unsent := messages.unsent_media()):
        return False
    run.log.add(entries.MediaCleared(keep=unsent))
    return True


def _keep_media_within_limits(run: Run) -> None:
    """Clear the oldest images and PDFs if a request could not hold them all.

    Half of the room is freed where possible, so that the cache is not lost again with each new image.
    """
    conversation = run.conversation
    if not conversation.media:
        return
    newest_first = [block["source"]["data"] for block in reversed(conversation.messages.media())]
    sizes = accumulate(len(data) / MAX_REQUEST_BYTES for data in newest_first)
    pages = accumulate(conversation.pages[data] for data in newest_first)
    shares = [max(size, count / MAX_REQUEST_PAGES) for size, count in zip(sizes, pages, strict=True)]
    if shares and shares[-1] > 1:
        unsent = min(conversation.messages.unsent_media(), bisect_right(shares, 1))
        run.log.add(entries.MediaCleared(keep=max(unsent, bisect_right(shares, 0.5))))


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


async def _start_fresh_thread(
    run: Run, reason: Literal["handoff", "summary"], brief: str, max_earlier: float = math.inf
) -> None:
    """Replace the thread with one that has only the user's messages and the model's `brief`.

    Of the messages before this turn, only the newest `max_earlier` characters are kept.
    """
    conversation, definition = run.conversation, run.definition
    run.workspace = await read_workspace(run.sandbox_if_any, definition.skills, memory=definition.memory)
    messages, start = conversation.user_messages, conversation.turn_start
    earlier, current, media = messages[:start], messages[start:], []
    if not run.sandbox_if_any and (prompt := conversation.turn_prompt):  # only the prompt has its attachments
        current[0], media = prompt.text, prompt.media
    fitting = bisect_right(list(accumulate(map(len, reversed(earlier)))), max_earlier)
    which = "messages so far" if fitting == len(earlier) else "latest messages"
    parts = [f"This conversation goes on from an earlier thread. The user's {which}, word for word:"]
    kept = earlier[len(earlier) - fitting :] + current
    parts += [f"<user_message>\n{text}\n</user_message>" for text in kept]
    if any(turn.attachments for turn in conversation.turns) and run.sandbox_if_any:
        parts.append(f"The files that the user attached are in {transcript.attachments_folder(run.root_id)}.")
    parts.append(f"Your {reason} from that thread:\n<{reason}>\n{brief}\n</{reason}>")
    if reason == "summary":
        references = _references(conversation)
        parts += [f"{title}:\n" + "\n".join(items) for title, items in references.items() if items]
    task = "last message" if len(current) == 1 else f"last {len(current)} messages, which are one task"
    parts.append(f"Carry on with the user's {task}.")
    start_thread(run.log, run.instructions, run.environment, run.workspace, reason)
    update_tools(run)
    await run.log.save(entries.Prompt(text="\n\n".join(parts), media=media))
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
