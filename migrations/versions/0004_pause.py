"""When and why a sandbox was paused, and how its processes last ended."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime, String

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("sandboxes", Column("paused_at", DateTime))
    op.add_column("sandboxes", Column("pause_reason", String))
    op.add_column("sandboxes", Column("ending", JSON))
