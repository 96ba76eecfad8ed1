"""Matching names against a token's patterns, in SQL."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, func, or_
from sqlalchemy.orm import InstrumentedAttribute

NamePatterns = Sequence[str]
"""The names that a token covers. A `*` in a pattern stands for any text."""
EVERY_NAME: NamePatterns = ("*",)


class CreatorsPatterns(list[str]):
    """Patterns that also match the deleted sandboxes which the token named `creator` created."""

    def __init__(self, patterns: NamePatterns, creator: str) -> None:
        super().__init__(patterns)
        self.creator = creator


def name_matches(name: InstrumentedAttribute[str], patterns: NamePatterns) -> ColumnElement[bool]:
    """The SQL form of `names.matches_any`. It avoids LIKE, which ignores case in SQLite."""
    length = func.length(name)
    wildcards = [pattern.split("*") for pattern in patterns if "*" in pattern]
    return or_(
        name.in_([pattern for pattern in patterns if "*" not in pattern]),
        *(
            and_(
                length >= len(start + end),
                func.substr(name, 1, len(start)) == start,
                func.substr(name, length - len(end) + 1) == end,
            )
            for start, end in wildcards
        ),
    )
