"""SQLAlchemy models and queries. A query is a function whose first argument is a transaction."""

from .database import Database

__all__ = ["Database"]
