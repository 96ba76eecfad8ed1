"""Queries on templates."""

from sqlalchemy import delete, select

from ..errors import ConflictError, NotFoundError
from .database import Transaction
from .names import NamePatterns, name_matches
from .paging import page
from .tables import TemplateRow


def find(db: Transaction, name: str) -> TemplateRow | None:
    return db.scalar(select(TemplateRow).filter_by(name=name))


def get(db: Transaction, name: str) -> TemplateRow:
    if row := find(db, name):
        return row
    raise NotFoundError("template_not_found", f"There is no template named {name!r}.")


def by_id(db: Transaction, template_id: str) -> TemplateRow | None:
    return db.get(TemplateRow, template_id)


def get_by_id(db: Transaction, template_id: str) -> TemplateRow:
    """Read a template again that was just found by its name."""
    if row := by_id(db, template_id):
        return row
    raise ConflictError("concurrent_change", "The template was just replaced. Try again.", retry_after=0)


def everything(db: Transaction) -> list[TemplateRow]:
    return list(db.scalars(select(TemplateRow).order_by(TemplateRow.created_at.desc())))


def trees(db: Transaction) -> set[tuple[str, str]]:
    """Return each template's tree and its image's tree."""
    return {(row.tree, row.base) for row in everything(db)}


def search(
    db: Transaction, patterns: NamePatterns, cursor: str | None, limit: int
) -> tuple[list[TemplateRow], str | None]:
    rows = select(TemplateRow).where(name_matches(TemplateRow.name, patterns))
    return page(db, rows, TemplateRow.created_at, cursor, limit)


def put(db: Transaction, row: TemplateRow) -> list[str]:
    """Add a template in place of any of its name, and return the id of that one, if there was one."""
    replaced = db.scalars(delete(TemplateRow).filter_by(name=row.name).returning(TemplateRow.id)).all()
    db.add(row)
    return list(replaced)


def drop(db: Transaction, name: str) -> str:
    db.delete(row := get(db, name))
    return row.id
