"""The ids of the sandboxes that a sandbox has as peers."""

from alembic import op
from sqlalchemy import JSON, Column

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("sandboxes", Column("peer_ids", JSON, nullable=False, server_default="{}"))
