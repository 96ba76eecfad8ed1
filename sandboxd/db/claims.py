"""The blobs and trees that any daemon has begun to use since a garbage collection started."""

from collections.abc import Sequence

from sqlalchemy import Integer, cast, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from .database import Transaction
from .lease import Kind
from .tables import ClaimRow


def add(db: Transaction, blobs: Sequence[str], trees: Sequence[str]) -> None:
    """Record the claims if a collection is running. Waits while that removes blobs from the index."""
    db.execute(select(func.pg_advisory_xact_lock_shared(cast(Kind.SWEEP, Integer), 0)))
    if not db.scalar(select(func.pg_try_advisory_xact_lock_shared(cast(Kind.RECORDING, Integer), 0))):
        rows = [{"id": key, "is_tree": ids is trees} for ids in (blobs, trees) for key in sorted(ids)]
        db.execute(insert(ClaimRow).on_conflict_do_nothing(), rows)


def trees(db: Transaction) -> set[str]:
    return set(db.scalars(select(ClaimRow.id).where(ClaimRow.is_tree)))


def among(db: Transaction, blobs: Sequence[str]) -> set[str]:
    return set(db.scalars(select(ClaimRow.id).where(ClaimRow.id.in_(blobs))))


def clear(db: Transaction) -> None:
    db.execute(delete(ClaimRow))
