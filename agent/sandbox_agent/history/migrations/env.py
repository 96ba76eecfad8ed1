"""Alembic's entry point. Runs the migrations on the connection that `Database` passes in."""

from alembic import context

context.configure(
    context.config.attributes["connection"], version_table="agent_version", render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
