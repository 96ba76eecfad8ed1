"""The database's tables and queries.

A query is a function whose first argument is a transaction. Run it with `await db(query, ...)`.
"""

from .database import Database as Database
