"""Templates, events, webhooks, default settings, expiry, and caps on tokens."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, DateTime, PrimaryKeyConstraint, String

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("installation", Column("defaults", JSON, nullable=False, server_default="{}"))
    op.add_column("sandboxes", Column("template", JSON))
    op.add_column("sandboxes", Column("disk_allowance", BigInteger, nullable=False, server_default="0"))
    op.add_column("sandboxes", Column("created_by", String))
    op.add_column("sandboxes", Column("expiry_from", DateTime))
    op.add_column("sandboxes", Column("failing_services", JSON, nullable=False, server_default="[]"))
    op.add_column("sessions", Column("guest_events", BigInteger, nullable=False, server_default="0"))
    op.add_column("tokens", Column("templates", JSON, nullable=False, server_default="[]"))
    op.add_column("tokens", Column("max_sandboxes", BigInteger))
    op.add_column("tokens", Column("max_running", BigInteger))

    op.create_table(
        "templates",
        Column("id", String, nullable=False),
        Column("name", String, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("tree", String, nullable=False),
        Column("base", String, nullable=False),
        Column("image", JSON, nullable=False),
        Column("settings", JSON, nullable=False),
        Column("size_bytes", BigInteger, nullable=False),
        Column("added_bytes", BigInteger, nullable=False),
        PrimaryKeyConstraint("id", name="pk_templates"),
    )
    op.create_index("ix_templates_name", "templates", ["name"], unique=True)

    op.create_table(
        "events",
        Column("id", BigInteger, nullable=False, autoincrement=False),
        Column("at", DateTime, nullable=False),
        Column("type", String, nullable=False),
        Column("sandbox", String, nullable=False),
        Column("sandbox_id", String, nullable=False),
        Column("data", JSON, nullable=False),
        PrimaryKeyConstraint("id", name="pk_events"),
    )
    op.create_index("ix_events_sandbox", "events", ["sandbox", "id"])

    op.create_table(
        "webhooks",
        Column("id", String, nullable=False),
        Column("name", String, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("url", String, nullable=False),
        Column("types", JSON, nullable=False),
        Column("delivered", BigInteger, nullable=False),
        Column("last_error", String),
        PrimaryKeyConstraint("id", name="pk_webhooks"),
    )
    op.create_index("ix_webhooks_name", "webhooks", ["name"], unique=True)
