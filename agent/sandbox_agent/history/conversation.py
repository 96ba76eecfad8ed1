"""The state of a conversation, computed from its entries.

A live run and a resumed run reach that state in the same way, by passing each entry to `Conversation.add`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from ..limits import Used
from ..model.media import PDF
from ..model.thinking import signature_of
from ..results import Source, ToolCall, Usage
from . import entries
from .entries import Entry, Json
from .messages import Messages, finalized

FINISHED_REASONS = ("end_turn", "stop_sequence")
PAUSED_REASONS = ("pause_turn", "compaction")
WAITING_STATUSES = ("needs_approval", "sandbox_error")  # these leave calls open for the next run
STEERED = "The user sent this while you were working:"
SPARED_TOOLS = {"skill"}  # whose results are never cleared
Compaction = Literal["summary", "clearing"]
CUT_OFF = "[Not run: your reply reached max_tokens and was cut off. Do the work in smaller calls.]"


@dataclass
class ToolUse:
    """A tool call in a conversation, with its progress and its result so far."""

    call: ToolCall
    tool_use_id: str
    progress: entries.Progress | None = None
    result: entries.Result | None = None
    has_waited: bool = False
    """Whether it has waited for approval. If it has started too, the user has approved it."""

    @property
    def state(self) -> str | None:
        """`waiting` for approval, `started`, or None if the call has been neither."""
        return self.progress.state if self.progress else None


class Conversation:
    """The state that a list of entries adds up to."""

    def __init__(self, id: str, key: str, stored: list[Entry], media: dict[str, str] | None = None) -> None:
        self.id = id
        self.key = key
        """A unique key. The id is not unique over time, because callers choose ids and may reuse them."""
        self.entries: list[Entry] = []
        self.media = media or {}
        """The content of images and PDFs by digest. Readers that send no request leave it empty."""
        self.pages: dict[str, int] = {}
        """The number of pages in each of those contents."""
        self.user_messages: list[str] = []
        self.usage = Usage()
        self.status = "unfinished"
        self.facts = entries.Facts()
        self.tools: list[Json] = []
        self.turns: list[entries.Turn] = []

        # Reset by each turn.
        self.uses: dict[str, ToolUse] = {}
        """The turn's tool calls, by call id."""
        self.sources: dict[str, Source] = {}
        self.last_text = ""
        self.turn_start = 0
        """The index in `user_messages` of the turn's prompt. Those after it have steered the turn."""
        self.turn_prompt: entries.Prompt | None = None
        """That prompt as the model got it, with its attachments."""

        # Reset by each turn, and by each end of a run after which the user must ask to go on.
        self.used = Used()
        self.rounds: list[list[ToolUse]] = []
        """The calls of each reply whose results are all in."""

        # Reset by each thread.
        self.thread_turn = 0
        """The number of the turn in which the thread began."""
        self.system: list[str] = []
        self.messages = Messages()
        self.thinking_bases: dict[str, str] = {}
        """The basis of each thinking block that can still be sent, by signature. See `model/thinking.py`."""
        self.reply: entries.Reply | None = None
        """The last reply, or None if a prompt has followed it."""
        self.round: list[ToolUse] = []
        """The calls of that reply."""
        self.handoff: str | None = None
        self.prompt_tokens = 0
        self.tokens_after: dict[Compaction, int | None] = {}
        """The prompt's size after the last compaction by each method. None until the next reply tells."""

        self._notes: list[str] = []
        for entry in stored:
            self.add(entry)

    @property
    def caller_name(self) -> str:
        """The name under which the daemon sees this conversation's requests. Undo relies on it."""
        return f"agent-{self.key}"

    @property
    def open_calls(self) -> list[ToolUse]:
        """The calls of the last reply that have no result yet."""
        return [use for use in self.round if not use.result]

    @property
    def answer(self) -> str | None:
        """The text of the last reply if the model has ended its turn, and otherwise None."""
        reply = self.reply
        return text_of(reply.content) if reply and reply.stop_reason in FINISHED_REASONS else None

    @property
    def awaits_reply(self) -> bool:
        """Whether the messages can be sent as they are, without another prompt."""
        return self.messages.ends_with_user or bool(self.reply and self.reply.stop_reason in PAUSED_REASONS)

    def add(self, entry: Entry) -> None:
        """Apply one entry to the state."""
        self.entries.append(entry)
        match entry:
            case entries.Turn():
                self.turns.append(entry)
                self.status, self.uses, self.sources, self.last_text = "unfinished", {}, {}, ""
                self.turn_start, self.turn_prompt = len(self.user_messages), None
                self.user_messages.append(entry.prompt)
                self.used, self.rounds = Used(), []
            case entries.Thread():
                self.system, self.messages, self.thinking_bases = entry.system, Messages(), {}
                self.reply, self.round, self.handoff, self.prompt_tokens = None, [], None, 0
                self.tokens_after = {"summary": None} if entry.reason == "summary" else {}
                self.thread_turn = len(self.turns)
                if entry.reason != "start":  # its first prompt has all of the user's messages
                    self._notes = [note for note in self._notes if not note.startswith(STEERED)]
            case entries.Tools():
                self.tools = entry.definitions
            case entries.Prompt():
                self.turn_prompt = self.turn_prompt or entry
                self._add_prompt(entry.text, entry.media)
            case entries.Steer():
                self._add_steer(entry.text)
            case entries.Note():
                self.facts = self.facts.model_copy(update=entry.facts.model_dump())
                if entry.text:
                    self._notes.append(f"<notice>\n{entry.text}\n</notice>")
            case entries.Reply():
                self._add_reply(entry)
            case entries.Progress():
                self.uses[entry.call].progress = entry
                self.uses[entry.call].has_waited |= entry.state == "waiting"
            case entries.Result():
                self._add_result(entry)
            case entries.Cleared():
                self.messages.clear_results(entry.keep, SPARED_TOOLS)
                self.tokens_after["clearing"] = None
            case entries.MediaCleared():
                self.messages.clear_media(entry.keep)
            case entries.Spent():
                self.usage += entry.usage
                if not entry.is_undone:
                    self.used.rounds += entry.rounds
                    self.used.cost += entry.usage.cost or 0
            case entries.End():
                self.status = entry.status
                self.used.seconds += entry.seconds
                if entry.status not in WAITING_STATUSES:
                    self.used, self.rounds = Used(), []

    def request_messages(self) -> list[Json]:
        """Return the messages for the next request, with any notes that have not been sent yet."""
        if not (self._notes and self.messages.ends_with_user):
            return self.messages.items
        messages = Messages()
        messages.items = list(self.messages.items)
        messages.attach(self._notes)
        return messages.items

    def _add_prompt(self, text: str, media: Sequence[entries.MediaRef] = ()) -> None:
        self.messages.add_prompt([*self._notes, text], [self._media_block(ref) for ref in media])
        self._notes, self.reply, self.round = [], None, []

    def _add_steer(self, text: str) -> None:
        self.user_messages.append(text)
        self.status, self.rounds = "unfinished", []
        if self.messages.ends_with_user and self.answer is None:
            self._notes.append(f"{STEERED}\n{text}")
        else:
            self._add_prompt(f"{STEERED}\n{text}")

    def _media_block(self, ref: entries.MediaRef) -> Json:
        self.pages[data := self.media.get(ref.digest, "")] = ref.pages
        source = {"type": "base64", "media_type": ref.media_type, "data": data}
        return {"type": "document" if ref.media_type == PDF else "image", "source": source}

    def _result_block(self, use: ToolUse, result: entries.Result) -> Json:
        content: str | list[Json] = result.text
        if result.media:
            content = [{"type": "text", "text": result.text}, *map(self._media_block, result.media)]
        is_error = result.is_error and not result.media  # the API takes only text in an error
        return {
            "type": "tool_result",
            "tool_use_id": use.tool_use_id,
            "content": content,
            "is_error": is_error,
        }

    def _add_reply(self, reply: entries.Reply) -> None:
        if self.messages.ends_with_user:  # the notes were sent with the request for this reply
            self.messages.items, self._notes = self.request_messages(), []
        continues = reply.stop_reason in ("tool_use", *PAUSED_REASONS)
        content = reply.content if continues else finalized(reply.content)
        self.messages.add("assistant", content)
        self.reply, self.status, self.prompt_tokens = reply, "unfinished", reply.prompt_tokens
        for method, size in self.tokens_after.items():
            self.tokens_after[method] = size or reply.prompt_tokens
        self.last_text = text_of(content) or self.last_text
        self.sources |= {source.url: source for source in sources_of(content)}
        for signature in reply.dropped:
            self.thinking_bases.pop(signature, None)
        self.thinking_bases |= dict.fromkeys(filter(None, map(signature_of, content)), reply.basis)

        self.round = _tool_uses(reply, content)
        self.uses |= {use.call.id: use for use in self.round}
        if reply.stop_reason != "tool_use":  # the reply may hold an incomplete call, so none runs
            cut = reply.stop_reason == "max_tokens"
            why = CUT_OFF if cut else f"[Not run: your reply ended with {reply.stop_reason}.]"
            for use in self.round:
                self._add_result(entries.Result(call=use.call.id, text=why, summary=why[1:-1], is_error=True))

    def _add_result(self, result: entries.Result) -> None:
        """Record a result. The round's results become one user message, once every call has its own."""
        self.uses[result.call].result = result
        self.handoff = result.handoff or self.handoff
        if not self.open_calls:
            self.messages.add(
                "user", [self._result_block(use, use.result) for use in self.round if use.result]
            )
            self.rounds.append(self.round)


def text_of(content: list[Json]) -> str:
    return "\n\n".join(passages(content))


def passages(content: list[Json]) -> list[str]:
    """Return a reply's stretches of text. Citations split a passage into blocks, and a search ends it."""
    runs = groupby(content, lambda block: block["type"] == "text")
    return ["".join(block["text"] for block in blocks) for is_text, blocks in runs if is_text]


def sources_of(content: list[Json]) -> list[Source]:
    citations = [citation for block in content for citation in block.get("citations") or []]
    return [Source(cited["url"], cited.get("title") or "") for cited in citations if "url" in cited]


def _tool_uses(reply: entries.Reply, content: list[Json]) -> list[ToolUse]:
    """Return a reply's calls, each with an id of our own that is unique and the same after a restart."""
    uses = []
    for index, block in enumerate(content):
        if block["type"] == "tool_use":
            id = hashlib.sha256(f"{reply.key}/{index}".encode()).hexdigest()[:24]
            uses.append(ToolUse(ToolCall(id, block["name"], block["input"]), block["id"]))
    return uses
