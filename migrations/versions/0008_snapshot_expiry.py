"""The expiry of a labelled snapshot."""

from alembic import op
from sqlalchemy import Column, DateTime, Float

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("snapshots", Column("expires_after", Float))
    op.add_column("snapshots", Column("expires_at", DateTime))
