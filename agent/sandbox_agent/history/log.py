"""Loads a conversation's entries from the database, and appends new ones."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, TypeVar

from pydantic import ValidationError
from sqlalchemy import Connection, delete, insert, select, update

from ..errors import AgentError, ConversationNotFoundError, StorageError, check_name
from ..model.media import Media
from ..results import Usage
from . import entries, inbox, tables
from .conversation import Conversation
from .database import Database
from .entries import ENTRY, Entry

T = TypeVar("T")


class Log:
    """A conversation that is locked and open for writing."""

    conversation: Conversation

    def __init__(self, database: Database, sandbox: str, parent: str | None) -> None:
        self._database = database
        self._sandbox = sandbox
        self._parent = parent
        self._thread = ThreadPoolExecutor(1, "sandbox-agent-log")  # one thread keeps writes in order
        self._stored_count = 0

    @classmethod
    @asynccontextmanager
    async def open(
        cls, database: Database, id: str, sandbox: str, parent: str | None = None
    ) -> AsyncIterator["Log"]:
        """Lock and load a conversation. A new conversation is not stored until its first `save`."""
        check_name(id, "conversation id")
        log, stack = cls(database, sandbox, parent), ExitStack()
        try:
            await log._in_thread(lambda: stack.enter_context(database.lock(id)))
            await log._in_thread(lambda: log._load(id))
            yield log
        finally:
            closed = log._in_thread(stack.close)
            log._thread.shutdown(wait=False)
            await closed

    def add(self, *new: Entry) -> None:
        """Apply entries to the conversation now. They are stored by the next `save`."""
        for entry in new:
            self.conversation.add(entry)

    async def save(self, *new: Entry) -> None:
        """Add the entries, and store all that are not stored yet, in one transaction."""
        self.add(*new)
        conversation = self.conversation
        end, summary = len(conversation.entries), _summary(conversation)
        await self._in_thread(lambda: self._write(conversation, self._stored_count, end, summary))

    def add_media(self, items: Iterable[Media]) -> list[entries.MediaRef]:
        """Return the references for an entry. The content is stored with the first entry that has it."""
        refs = []
        for item in items:
            self.conversation.media[digest := item.digest] = item.data
            refs.append(entries.MediaRef(digest=digest, media_type=item.media_type, pages=item.pages))
        return refs

    async def read_inbox(self) -> list[entries.Steer]:
        """Return the messages that wait to steer the turn. They leave the inbox when they are saved."""
        return await self._in_thread(lambda: inbox.waiting(self._database, self.conversation.id))

    async def remove_from(self, turn: entries.Turn) -> None:
        """Remove a turn and all entries after it. Their cost stays in the conversation's total."""
        old = self.conversation
        position = next(index for index, entry in enumerate(old.entries) if entry is turn)
        spent = sum((entry.usage for entry in old.entries[position:] if entry.kind == "spent"), Usage())
        kept = [*old.entries[:position], entries.Spent(usage=spent, is_undone=True)]
        new = Conversation(old.id, old.key, kept, old.media)
        self.conversation = new
        await self._in_thread(lambda: self._write(new, position, position + 1, _summary(new)))

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Run `work` in the log's thread. It runs to its end even if the run is cancelled."""
        return asyncio.shield(asyncio.wrap_future(self._thread.submit(work)))

    def _load(self, id: str) -> None:
        with self._database.transaction() as db:
            try:
                sandbox, self.conversation = load(db, id, with_media=True)
            except ConversationNotFoundError:
                sandbox, self.conversation = self._sandbox, Conversation(id, uuid.uuid4().hex, [])
        if sandbox != self._sandbox:
            owner = f"the sandbox {sandbox!r}" if sandbox else "an agent without a sandbox"
            raise AgentError(f"Conversation {id!r} belongs to {owner}, not {self._sandbox!r}.")
        self._stored_count = len(self.conversation.entries)

    def _write(self, conversation: Conversation, start: int, end: int, summary: dict[str, Any]) -> None:
        """Store the entries from `start` to `end`, replacing any that are stored at or after `start`."""
        if start == end:
            return
        id, now = conversation.id, datetime.now(UTC).replace(tzinfo=None)
        changes = {"updated_at": now, "summary": summary}
        rows = [
            {"conversation": id, "position": position, "data": entry.model_dump(mode="json")}
            for position, entry in enumerate(conversation.entries[start:end], start)
        ]
        with self._database.transaction() as db:
            if self._stored_count:
                db.execute(update(tables.conversations).where(tables.conversations.c.id == id), changes)
            else:
                first = {"id": id, "key": conversation.key, "parent": self._parent, "sandbox": self._sandbox}
                db.execute(insert(tables.conversations), first | {"created_at": now} | changes)
            if start < self._stored_count:
                deletion = delete(tables.entries).where(tables.entries.c.conversation == id)
                db.execute(deletion.where(tables.entries.c.position >= start))
                db.execute(delete(tables.inbox).where(tables.inbox.c.conversation == id))
            db.execute(insert(tables.entries), rows)
            self._write_media(db, conversation, start, end)
            if steered := [entry.id for entry in conversation.entries[start:end] if entry.kind == "steer"]:
                db.execute(delete(tables.inbox).where(tables.inbox.c.id.in_(steered)))
        self._stored_count = end

    def _write_media(self, db: Connection, conversation: Conversation, start: int, end: int) -> None:
        """Store the content that the new entries bring, and delete what only removed entries had."""
        id, columns, new = conversation.id, tables.media.c, _digests(conversation.entries[start:end])
        if start < self._stored_count:
            unused = columns.digest.not_in(_digests(conversation.entries[:start]))
            db.execute(delete(tables.media).where(columns.conversation == id, unused))
        for digest in new and new - _digests(conversation.entries[:start]):
            db.execute(
                insert(tables.media).values(conversation=id, digest=digest, data=conversation.media[digest])
            )


def _digests(some: list[Entry]) -> set[str]:
    return {ref.digest for entry in some if entry.kind in ("prompt", "result") for ref in entry.media}


def load(db: Connection, id: str, *, with_media: bool = False) -> tuple[str, Conversation]:
    """Return the name of a conversation's sandbox, and the conversation."""
    if not (row := db.execute(select(tables.conversations).where(tables.conversations.c.id == id)).first()):
        raise ConversationNotFoundError(f"There is no conversation {id!r}.")
    columns = tables.entries.c
    rows = db.scalars(select(columns.data).where(columns.conversation == id).order_by(columns.position))
    try:
        stored = [ENTRY.validate_python(data) for data in rows]
    except ValidationError as error:
        raise StorageError(f"Conversation {id!r} is damaged, or was written by a newer version.") from error
    contents = select(tables.media).where(tables.media.c.conversation == id)
    media = {each.digest: each.data for each in db.execute(contents)} if with_media else {}
    return row.sandbox, Conversation(id, row.key, stored, media)


def _summary(conversation: Conversation) -> dict[str, Any]:
    first = conversation.turns[0].prompt if conversation.turns else ""
    return {
        "title": " ".join(first[:400].split())[:100],
        "turns": len(conversation.turns),
        "status": conversation.status if conversation.turns else "empty",
        "usage": asdict(conversation.usage),
    }
