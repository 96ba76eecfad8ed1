"""Sandboxes, sessions, snapshots, tokens, the audit trail and the store's index."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, DateTime, Double, String, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "installation",
        Column("id", String, primary_key=True),
        Column("database", String, nullable=False),
        Column("paired", Boolean, nullable=False),
        Column("collections", BigInteger, nullable=False),
    )
    op.create_table(
        "sandboxes",
        Column("id", String, primary_key=True),
        Column("name", String, nullable=False),
        Column("generation", BigInteger, nullable=False),
        Column("state", String, nullable=False),
        Column("created_at", DateTime, nullable=False, index=True),
        Column("settings", JSON, nullable=False),
        Column("image", JSON, nullable=False),
        Column("secrets", JSON, nullable=False),
        Column("ports", JSON, nullable=False),
        Column("set_up", Boolean, nullable=False),
        Column("head", String),
        Column("saved_at", DateTime),
        Column("save_error", String),
        Column("published", Boolean, nullable=False),
        Column("container", String, index=True),
        Column("container_image", String),
        Column("holds", String),
        Column("clean_at", String),
        Column("kept_bytes", BigInteger, nullable=False),
        Column("unsaved_since", DateTime),
        Column("session_id", String),
        Column("session_origin", String),
        Column("caller", String, nullable=False),
        Column("runtime", String),
        Column("keeper", BigInteger),
        Column("last_used_at", DateTime),
        Column("caller_since", DateTime, nullable=False),
    )
    live = text("state != 'deleted'")
    op.create_index(
        "ix_sandboxes_name", "sandboxes", ["name"], unique=True, sqlite_where=live, postgresql_where=live
    )
    op.create_table(
        "sessions",
        Column("id", String, primary_key=True),
        Column("sandbox_id", String, nullable=False, index=True),
        Column("origin", String, nullable=False),
        Column("started_at", DateTime, nullable=False),
        Column("ended_at", DateTime),
        Column("end_reason", String),
        Column("lost_since", DateTime),
        Column("cpu_seconds", Double),
        Column("peak_memory_bytes", BigInteger),
    )
    op.create_table(
        "connections",
        Column("id", String, primary_key=True),
        Column("sandbox_id", String, nullable=False, index=True),
        Column("at", DateTime, nullable=False),
        Column("host", String, nullable=False),
        Column("port", BigInteger, nullable=False),
        Column("address", String),
        Column("outcome", String, nullable=False),
        Column("reason", String, nullable=False),
        Column("secrets", JSON, nullable=False),
    )
    op.create_table(
        "snapshots",
        Column("id", String, primary_key=True),
        Column("sandbox_id", String, nullable=False, index=True),
        Column("sandbox", String, nullable=False),
        Column("parent", String, index=True),
        Column("source", String),
        Column("tree", String, nullable=False),
        Column("base", String, nullable=False),
        Column("image", JSON, nullable=False),
        Column("label", String),
        Column("keep_until", DateTime),
        Column("reason", String, nullable=False),
        Column("created_at", DateTime, nullable=False, index=True),
        Column("size_bytes", BigInteger, nullable=False),
        Column("stored_bytes", BigInteger, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("id", String, primary_key=True),
        Column("name", String, nullable=False, index=True, unique=True),
        Column("digest", String, nullable=False),
        Column("sandboxes", JSON, nullable=False),
        Column("read_only", Boolean, nullable=False),
        Column("created_at", DateTime, nullable=False, index=True),
        Column("expires_at", DateTime),
    )
    op.create_table(
        "audit_entries",
        Column("id", String, primary_key=True),
        Column("at", DateTime, nullable=False, index=True),
        Column("token", String, nullable=False),
        Column("token_id", String, nullable=False),
        Column("address", String),
        Column("action", String, nullable=False),
        Column("sandbox", String, index=True),
        Column("details", JSON, nullable=False),
        Column("status", BigInteger, nullable=False),
        Column("routine", Boolean, nullable=False),
    )
    op.create_index("ix_audit_entries_token_id", "audit_entries", ["token_id", "routine", "at"])
    op.create_table(
        "claims",
        Column("id", String, primary_key=True),
        Column("is_tree", Boolean, primary_key=True),
    )
    op.create_table(
        "packs",
        Column("id", String, primary_key=True),
        Column("size", BigInteger, nullable=False),
    )
    op.create_table(
        "blobs",
        Column("id", String, primary_key=True),
        Column("pack", String, nullable=False, index=True),
        Column("start", BigInteger, nullable=False),
        Column("length", BigInteger, nullable=False),
        Column("damaged", Boolean, nullable=False),
    )
    op.create_index(
        "ix_blobs_damaged",
        "blobs",
        ["damaged"],
        sqlite_where=text("damaged = 1"),
        postgresql_where=text("damaged"),
    )
