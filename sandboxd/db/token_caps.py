"""Enforcing the caps of tokens, inside the transaction that would pass one.

A sandbox counts against the token that created it, and against each token that has a pattern for its name.
The pattern `*` alone does not count, or such a token would be charged for everybody's sandboxes.
"""

from sqlalchemy import ColumnElement, func, or_, select, update

from ..errors import AtCapacityError
from ..names import matches_any
from .database import Transaction
from .names import name_matches
from .tables import SandboxRow, TokenRow, now

_CAPPED = select(TokenRow.id).where(TokenRow.max_running.is_not(None))


def check_sandboxes(db: Transaction, new: SandboxRow) -> None:
    """Refuse a new sandbox if the token that creates it is at its `max_sandboxes`."""
    token = db.scalar(select(TokenRow).filter_by(name=new.created_by)) if new.created_by else None
    cap = token.max_sandboxes if token else None
    if token and cap is not None and _count(db, token, SandboxRow.state != "deleted") >= cap:
        detail = f"The token {token.name!r} has reached its `max_sandboxes` of {cap}. Delete a sandbox first."
        raise AtCapacityError("token_at_capacity", detail)


def check_running(db: Transaction, waking: SandboxRow) -> None:
    """Refuse to wake a sandbox if a token that it counts against is at its `max_running`."""
    if not db.connection().execute(_CAPPED).first():  # the usual case, which is kept quick
        return
    valid = or_(TokenRow.expires_at.is_(None), TokenRow.expires_at > now())
    for token in db.scalars(_CAPPED.with_only_columns(TokenRow).where(valid).order_by(TokenRow.id)).all():
        if token.name == waking.created_by or matches_any(waking.name, _patterns(token)):
            running = SandboxRow.state.in_(["starting", "running", "stopping"])
            if _count(db, token, running) >= (cap := token.max_running or 0):
                raise AtCapacityError(
                    "token_at_capacity",
                    f"{waking.name!r} counts against the token {token.name!r}, which has reached its "
                    f"`max_running` of {cap}. Pause or stop another of its sandboxes first.",
                )


def _count(db: Transaction, token: TokenRow, condition: ColumnElement[bool]) -> int:
    """Count a token's sandboxes. The empty update locks the token, so two calls cannot share a last place."""
    db.execute(update(TokenRow).filter_by(id=token.id).values(name=TokenRow.name))
    own = or_(SandboxRow.created_by == token.name, name_matches(SandboxRow.name, _patterns(token)))
    return db.scalar(select(func.count()).where(own, condition)) or 0


def _patterns(token: TokenRow) -> list[str]:
    return [pattern for pattern in token.sandboxes if pattern != "*"]
