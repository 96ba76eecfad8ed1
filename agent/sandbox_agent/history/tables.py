"""The database tables. Their names differ from the daemon's, so both can share a database. Times are UTC."""

from sqlalchemy import JSON, Column, DateTime, Integer, MetaData, String, Table, Text

metadata = MetaData()

conversations = Table(
    "agent_conversations",
    metadata,
    Column("id", String, primary_key=True),
    Column("key", String, nullable=False),
    Column("parent", String, index=True),  # set if this is a subagent's conversation
    Column("sandbox", String, nullable=False, index=True),
    Column("created_at", DateTime, nullable=False),
    Column("updated_at", DateTime, nullable=False, index=True),
    Column("summary", JSON, nullable=False),  # derived from the entries, for fast listing
    Column("title", String),  # set if the user has renamed it
)

entries = Table(
    "agent_entries",
    metadata,
    Column("conversation", String, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("data", JSON, nullable=False),
)

media = Table(
    "agent_media",
    metadata,
    Column("conversation", String, primary_key=True),
    Column("digest", String, primary_key=True),
    Column("data", Text, nullable=False),  # in base64
)

inbox = Table(
    "agent_inbox",
    metadata,
    Column("id", String, primary_key=True),
    Column("conversation", String, nullable=False, index=True),
    Column("sent_at", DateTime, nullable=False),
    Column("text", Text, nullable=False),
)
