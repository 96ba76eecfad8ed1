"""Replays stored turns as the events, and then the chunks, that their runs emitted."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from .. import events
from ..errors import ConversationNotFoundError
from ..history import entries
from ..history.conversation import Conversation, sources_of
from ..history.database import Database
from ..history.log import load
from ..results import Source, ToolCall, Usage
from ..tools.task import subagent_conversation_id
from .chunks import Chunk, ChunkTranslator


@dataclass
class ChatTurn:
    """One turn as the chat shows it."""

    prompt: str
    attachments: list[str]
    translator: ChunkTranslator = field(default_factory=ChunkTranslator)
    chunks: list[Chunk] = field(default_factory=list)
    """The turn's chunks without its ending, since the turn may continue."""
    status: str = "unfinished"
    end: entries.End = field(default_factory=lambda: entries.End(status="unfinished"))
    waiting: dict[str, tuple[ToolCall, str | None]] = field(default_factory=dict)
    """Each call that waits for approval, by id, with the id of its parent `task` call if it has one."""

    def approval_requests(self, answered: Container[str] = ()) -> Iterator[Chunk]:
        for call, parent in self.waiting.values():
            if call.id not in answered:
                yield from self.translator.request_approval(call, parent)

    def ending(self) -> Iterator[Chunk]:
        if self.status == "needs_approval":
            yield from self.approval_requests()
        yield from self.translator.finish(self.status, self.end.detail, self.end.snapshot, self.end.files)


def read_turns(database: Database, id: str) -> list[ChatTurn]:
    """Return a conversation's turns, or an empty list if it is not stored."""
    turns: list[ChatTurn] = []
    spent = Usage()
    for entry, conversation in _walk(database, id):
        if entry.kind == "turn":
            turns.append(ChatTurn(entry.prompt, entry.attachments))
            spent = Usage()
        elif entry.kind == "spent":
            spent += entry.usage
        elif turns:
            if entry.kind in ("reply", "end"):  # leaves out the cost of a later turn that was undone
                turns[-1].translator.usage = spent
                turns[-1].status = conversation.status
                turns[-1].end = entry if entry.kind == "end" else entries.End(status="unfinished")
            _replay_entry(database, turns[-1], entry, conversation, None)
    return turns


def _walk(database: Database, id: str) -> Iterator[tuple[entries.Entry, Conversation]]:
    """Yield each entry, with the conversation's state just after it."""
    with suppress(ConversationNotFoundError):
        with database.transaction() as db:
            _, stored = load(db, id)
        conversation = Conversation(id, stored.key, [])
        for entry in stored.entries:
            conversation.add(entry)
            yield entry, conversation


def _replay_entry(
    database: Database, turn: ChatTurn, entry: entries.Entry, conversation: Conversation, parent: str | None
) -> None:
    """Add an entry's chunks to `turn`. A `task` call brings in the chunks of its subagent."""

    def emit(event: events.Event) -> None:
        turn.chunks += turn.translator.translate(event, parent)

    match entry:
        case entries.Reply():
            for event in _content_events(entry.content):
                emit(event)
            emit(events.UsageUpdate(Usage(), Usage()))
            for source in sources_of(entry.content):
                turn.chunks += turn.translator.cite(source.url, source.title)
        case entries.Progress(state="waiting"):
            call = conversation.uses[entry.call].call
            turn.waiting[call.id] = call, parent
            turn.chunks += turn.translator.announce(call, parent)  # so that the next run will not announce it
        case entries.Progress():
            turn.waiting.pop(entry.call, None)
            call = conversation.uses[entry.call].call
            emit(events.ToolStart(call))
            if "prompt" in call.input and not parent:  # a Task can have any name
                for subentry, subconversation in _walk(database, subagent_conversation_id(call.id)):
                    _replay_entry(database, turn, subentry, subconversation, call.id)
        case entries.Result():
            turn.waiting.pop(entry.call, None)
            call = conversation.uses[entry.call].call
            emit(events.ToolEnd(call, entry.text, entry.summary, entry.is_error, entry.exit_code))
            for port, link in entry.previews.items():
                emit(events.Preview(port, link))
        case entries.Steer():
            emit(events.Steered(entry.text))


def _content_events(content: list[entries.Json]) -> Iterator[events.Event]:
    inputs = {block["id"]: block["input"] for block in content if block["type"] == "server_tool_use"}
    for block in content:
        if block["type"] == "text":
            yield events.Text(block["text"])
        elif block["type"] == "thinking" and block["thinking"]:
            yield events.Thinking(block["thinking"])
        elif block["type"] == "web_search_tool_result":
            query = str(inputs.get(block["tool_use_id"], {}).get("query") or "")
            if isinstance(results := block["content"], list):
                sources = tuple(Source(page["url"], page["title"]) for page in results)
                yield events.Search(query, sources, None)
            else:
                yield events.Search(query, (), results["error_code"])
