"""When a sandbox's pause began and will end, and how its processes last ended."""

from alembic import op
from sqlalchemy import JSON, Column, DateTime

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("sandboxes", Column("paused_at", DateTime))
    op.add_column("sandboxes", Column("paused_until", DateTime))
    op.add_column("sandboxes", Column("ending", JSON))
