"""Which engine has a sandbox's container, and whether its files are known to be on disk."""

from alembic import op
from sqlalchemy import Column, String

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("sandboxes", Column("engine", String))
    op.add_column("sandboxes", Column("sync_token", String))
