"""Conversations and their entries."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime, Integer, String

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "agent_conversations",
        Column("id", String, primary_key=True),
        Column("key", String, nullable=False),
        Column("parent", String, index=True),
        Column("sandbox", String, nullable=False, index=True),
        Column("created_at", DateTime, nullable=False),
        Column("updated_at", DateTime, nullable=False, index=True),
        Column("summary", JSON, nullable=False),
    )
    op.create_table(
        "agent_entries",
        Column("conversation", String, primary_key=True),
        Column("position", Integer, primary_key=True, autoincrement=False),
        Column("data", JSON, nullable=False),
    )
