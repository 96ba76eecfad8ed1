"""Run when the database is first used, on the connection that is passed."""

from alembic import context

context.configure(
    context.config.attributes["connection"], version_table="agent_version", render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
