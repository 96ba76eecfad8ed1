"""The public interface to stored conversations: get, list, read, rename, steer and delete."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

import sqlalchemy
from anthropic.types import MessageParam
from sqlalchemy import URL, Row, String, case, delete, or_, select, update

from sandboxd import AsyncSandbox, Sandbox
from sandboxd.client import data_dir

from ..errors import AgentError, ConversationNotFoundError, check_count, check_name, check_text
from ..results import Usage
from . import forks, inbox, tables, transcript
from .conversation import Conversation
from .database import Database
from .log import load
from .tables import conversations, entries

MAX_TITLE, MAX_STEER = 200, 100_000


@dataclass(frozen=True, kw_only=True)
class ConversationInfo:
    """A summary of a stored conversation."""

    id: str
    sandbox: str
    title: str
    """The name that it was given, or else the start of its first message."""
    status: str
    """The last run's status; `unfinished` if it is in progress or was killed; `empty` if all is undone."""
    turns: int
    usage: Usage
    created_at: datetime
    updated_at: datetime


class Conversations:
    """The stored conversations. All methods block.

    `url` defaults to SANDBOXD_AGENT_DATABASE_URL, and then to a SQLite file in the data folder.
    """

    def __init__(self, url: str | None = None) -> None:
        default = URL.create("sqlite", database=str(data_dir() / "conversations.db"))
        self._database = Database(url or os.environ.get("SANDBOXD_AGENT_DATABASE_URL") or default)

    def get(self, id: str) -> ConversationInfo:
        check_name(id, "conversation id")
        with self._database.transaction() as db:
            if row := db.execute(select(conversations).where(conversations.c.id == id)).first():
                return _to_info(row)
        raise ConversationNotFoundError(f"There is no conversation {id!r}.")

    def messages(self, id: str) -> list[MessageParam]:
        """Return the whole history in the API's form, including earlier threads and cleared results."""
        check_name(id, "conversation id")
        with self._database.transaction() as db:
            _, stored = load(db, id, with_media=True)
        replayed, earlier = Conversation(id, stored.key, [], stored.media), []
        for entry in stored.entries:
            if entry.kind == "thread":
                earlier += replayed.messages.items
            if entry.kind not in ("cleared", "media_cleared"):
                replayed.add(entry)
        return cast(list[MessageParam], earlier + replayed.messages.items)

    def rename(self, id: str, title: str) -> None:
        _check_storable(title, "title", MAX_TITLE)
        with self._database.transaction() as db:
            change = update(conversations).where(conversations.c.id == id)
            if not db.execute(change.values(title=" ".join(title.split()))).rowcount:
                raise ConversationNotFoundError(f"There is no conversation {id!r}.")

    def steer(self, id: str, text: str) -> None:
        """Send a message to the turn in progress, in any process. The model gets it with its next request.

        Raises NoTurnError if there is no such turn.
        """
        check_name(id, "conversation id")
        _check_storable(text, "message", MAX_STEER)
        inbox.send(self._database, id, text)

    def delete(self, id: str, *, sandbox: Sandbox | AsyncSandbox | None = None) -> None:
        """Delete a conversation, with those of its subagents.

        With `sandbox`, also delete its lines in the transcript, its attachments, long outputs and forks.
        """
        check_name(id, "conversation id")
        with self._database.lock(id):
            info = self.get(id)
            if sandbox and sandbox.name != info.sandbox:
                raise AgentError(f"Conversation {id!r} belongs to the sandbox {info.sandbox!r}.")
            if sandbox:
                transcript.erase(sandbox, id)
                forks.delete_all(sandbox, id)
            family = or_(conversations.c.id == id, conversations.c.parent == id)
            family_ids = select(conversations.c.id).where(family)
            with self._database.transaction() as db:
                for table in (entries, tables.media, tables.inbox):
                    db.execute(delete(table).where(table.c.conversation.in_(family_ids)))
                db.execute(delete(conversations).where(family))

    def _list(
        self, sandbox: str | None, limit: int | None, prefix: str, search: str = ""
    ) -> list[ConversationInfo]:
        columns = conversations.c
        query = select(conversations).order_by(columns.updated_at.desc()).limit(limit)
        query = query.where(columns.parent.is_(None), columns.id.startswith(prefix, autoescape=True))
        if sandbox is not None:
            check_name(sandbox, "sandbox name")
            query = query.where(columns.sandbox == sandbox)
        if words := search.replace("\0", "").strip():
            # Only a turn's JSON is parsed, because PostgreSQL refuses to parse a result that has a NUL.
            text = sqlalchemy.cast(entries.c.data, String)
            is_turn = text.startswith('{"kind": "turn"') & ~text.contains("u0000")
            prompt = case((is_turn, entries.c.data["prompt"].as_string()), else_="")
            said = select(entries.c.conversation).where(entries.c.conversation == columns.id)
            said = said.where(prompt.icontains(words, autoescape=True))
            query = query.where(or_(columns.title.icontains(words, autoescape=True), said.exists()))
        with self._database.transaction() as db:
            return [_to_info(row) for row in db.execute(query)]

    def list(
        self, *, sandbox: str | None = None, limit: int | None = None, search: str = ""
    ) -> list[ConversationInfo]:
        """Return conversations, the most recently used first. `search` is text in their title or prompts."""
        check_count(limit, "limit")
        return self._list(sandbox, limit, "", search)


def _check_storable(text: str, what: str, limit: int) -> None:
    check_text(text, what)
    if len(text) > limit or "\0" in text:
        raise AgentError(f"The {what} may have {limit:,} characters, and no NUL.")


def _to_info(row: Row[Any]) -> ConversationInfo:
    return ConversationInfo(
        id=row.id,
        sandbox=row.sandbox,
        title=row.title or row.summary["title"],
        status=row.summary["status"],
        turns=row.summary["turns"],
        usage=Usage(**row.summary["usage"]),
        created_at=row.created_at.replace(tzinfo=UTC),
        updated_at=row.updated_at.replace(tzinfo=UTC),
    )
