"""The messages that wait to steer a turn. Any process can add one, without the conversation's lock."""

import uuid
from datetime import UTC, datetime

from sqlalchemy import delete, insert, select

from ..errors import NoTurnError
from . import entries
from .database import Database
from .tables import conversations, inbox

IN_PROGRESS = ("unfinished", "needs_approval")


def send(database: Database, conversation: str, text: str) -> None:
    """Add a message, or raise NoTurnError.

    A run looks at the inbox after it has stored its end, and this looks at the status after it has stored the
    message. So either the run gets the message, or the sender gets the error.
    """
    id, now = uuid.uuid4().hex, datetime.now(UTC).replace(tzinfo=None)
    with database.transaction() as db:
        db.execute(insert(inbox).values(id=id, conversation=conversation, sent_at=now, text=text))
    with database.transaction() as db:
        summary = db.scalar(select(conversations.c.summary).where(conversations.c.id == conversation))
    if not (summary and summary["status"] in IN_PROGRESS):
        with database.transaction() as db:
            is_withdrawn = db.execute(delete(inbox).where(inbox.c.id == id)).rowcount
        if is_withdrawn:
            raise NoTurnError(f"Conversation {conversation!r} has no turn in progress. Send a new task.")


def waiting(database: Database, conversation: str) -> list[entries.Steer]:
    query = select(inbox).where(inbox.c.conversation == conversation).order_by(inbox.c.sent_at)
    with database.transaction() as db:
        return [entries.Steer(id=row.id, text=row.text) for row in db.execute(query)]
