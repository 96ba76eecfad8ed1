"""Detecting a pooler that shares PostgreSQL's sessions between clients, for the daemon and the agent."""

from sqlalchemy import URL, NullPool, create_engine

ADVICE = (
    "is behind a pooler in transaction or statement mode, where locks do not stay with their holder. "
    "Connect to PostgreSQL directly, or use session mode (in PgBouncer: pool_mode = session)."
)
ROUNDS = 4


def shares_sessions(url: URL) -> bool:
    """Sets a variable on each of two connections, and checks that each keeps its own value.

    It takes no lock and prepares no statement, since those would stay behind in the pooler's sessions.
    """
    engine = create_engine(
        url,
        poolclass=NullPool,
        isolation_level="AUTOCOMMIT",
        use_native_hstore=False,  # looking for it takes a transaction, which statement mode refuses
        connect_args={"prepare_threshold": None},
    )
    with engine.connect() as first, engine.connect() as second:
        marked = {"first": first, "second": second}
        for mark, connection in marked.items():
            connection.exec_driver_sql(f"SET sandboxd.probe = '{mark}'")
        # Each asks twice in a row, or a pooler that takes two sessions in turn would go unnoticed.
        return any(
            marked[mark].exec_driver_sql("SELECT current_setting('sandboxd.probe', true)").scalar() != mark
            for mark in ["first", "first", "second", "second"] * ROUNDS
        )
