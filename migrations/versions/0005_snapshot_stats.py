"""What it cost to take each snapshot."""

from alembic import op
from sqlalchemy import JSON, Column

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("snapshots", Column("stats", JSON))
