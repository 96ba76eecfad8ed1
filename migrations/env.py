"""Run by the daemon at start, on the connection that it passes."""

from alembic import context

from sandboxd.db.tables import Base

context.configure(
    context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
