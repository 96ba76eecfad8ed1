"""Images and PDFs, messages that wait to steer a turn, and titles."""

from alembic import op
from sqlalchemy import Column, DateTime, String, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("agent_conversations", Column("title", String))
    op.create_table(
        "agent_media",
        Column("conversation", String, primary_key=True),
        Column("digest", String, primary_key=True),
        Column("data", Text, nullable=False),
    )
    op.create_table(
        "agent_inbox",
        Column("id", String, primary_key=True),
        Column("conversation", String, nullable=False, index=True),
        Column("sent_at", DateTime, nullable=False),
        Column("text", Text, nullable=False),
    )
