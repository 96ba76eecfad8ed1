"""Queries on tokens."""

from collections.abc import Mapping

from sqlalchemy import delete, exc, select, update

from ..errors import ConflictError, NotFoundError
from .database import Transaction
from .paging import page
from .tables import TokenRow

IDS_AT_ONCE = 1000  # databases limit a statement's parameters


def add(db: Transaction, row: TokenRow) -> TokenRow:
    db.add(row)
    try:
        db.flush()
    except exc.IntegrityError as error:
        detail = f"There is a token named {row.name!r} already. Revoke it, or choose another name."
        raise ConflictError("name_taken", detail) from error
    return row


def get(db: Transaction, name: str) -> TokenRow:
    return _found(db.scalar(select(TokenRow).where(TokenRow.name == name)), name)


def by_ids(db: Transaction, ids: list[str]) -> dict[str, TokenRow]:
    parts = (ids[start : start + IDS_AT_ONCE] for start in range(0, len(ids), IDS_AT_ONCE))
    rows = (row for part in parts for row in db.scalars(select(TokenRow).where(TokenRow.id.in_(part))))
    return {row.id: row for row in rows}


def everything(db: Transaction) -> list[TokenRow]:
    return list(db.scalars(select(TokenRow)))


def search(db: Transaction, cursor: str | None, limit: int) -> tuple[list[TokenRow], str | None]:
    return page(db, select(TokenRow), TokenRow.created_at, cursor, limit)


def change(db: Transaction, name: str, values: Mapping[str, object]) -> TokenRow:
    statement = update(TokenRow).where(TokenRow.name == name).values(**values)
    return _found(db.scalar(statement.returning(TokenRow)), name) if values else get(db, name)


def drop(db: Transaction, name: str) -> TokenRow:
    return _found(db.scalar(delete(TokenRow).where(TokenRow.name == name).returning(TokenRow)), name)


def _found(row: TokenRow | None, name: str) -> TokenRow:
    if row:
        return row
    raise NotFoundError("token_not_found", f"There is no token named {name!r}.")
