"""A sandbox's deadline."""

from alembic import op
from sqlalchemy import JSON, Column

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("sandboxes", Column("deadline", JSON))
