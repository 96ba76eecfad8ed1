"""Detects a connection pooler that shares PostgreSQL sessions between clients, which breaks advisory locks.

Both the daemon and the agent use this check.
"""

from sqlalchemy import URL, NullPool, create_engine

ADVICE = (
    "is behind a pooler in transaction or statement mode, where locks do not stay with their holder. "
    "Connect to PostgreSQL directly, or use session mode (in PgBouncer: pool_mode = session)."
)
ROUNDS = 4
READ_PROBE = "SELECT current_setting('sandboxd.probe', true)"


def shares_sessions(url: URL) -> bool:
    """Return whether connections to `url` share sessions.

    It sets a variable on each of two connections, and checks that each keeps its own value. It takes no lock
    and prepares no statement, since those would stay behind in the pooler's sessions.
    """
    engine = create_engine(
        url,
        poolclass=NullPool,
        isolation_level="AUTOCOMMIT",
        use_native_hstore=False,  # looking for it takes a transaction, which statement mode refuses
        connect_args={"prepare_threshold": None},
    )
    with engine.connect() as first, engine.connect() as second:
        connections = {"first": first, "second": second}
        for name, connection in connections.items():
            connection.exec_driver_sql(f"SET sandboxd.probe = '{name}'")
        # Query each twice in a row, or a pooler that alternates between two sessions would go unnoticed.
        return any(
            connections[name].exec_driver_sql(READ_PROBE).scalar() != name
            for name in ["first", "first", "second", "second"] * ROUNDS
        )
