"""What only the operator may do: manage tokens, read the audit trail, and maintain the store."""

from datetime import datetime
from functools import partial

from ..access.tokens import describe
from ..db import tokens
from ..models import (
    AuditEntry,
    CollectionReport,
    NewToken,
    Page,
    TokenInfo,
    TokenRequest,
    UsageReport,
    VerificationReport,
)
from ..snapshots.maintenance import ProgressCallback, collection, usage, verification
from .caller import Caller


async def create_token(caller: Caller, request: TokenRequest) -> NewToken:
    token = await caller.authorize_operator().tokens.create(request)
    _audit(caller, token)
    return token


async def list_tokens(caller: Caller, cursor: str | None, limit: int) -> Page[TokenInfo]:
    rows, next_cursor = await caller.authorize_operator().db(tokens.search, cursor, limit)
    return Page(items=[describe(row) for row in rows], next_cursor=next_cursor)


async def get_token(caller: Caller, name: str) -> TokenInfo:
    return describe(await caller.authorize_operator().db(tokens.get, name))


async def expire_token(caller: Caller, name: str, seconds: float | None) -> TokenInfo:
    token = await caller.authorize_operator().tokens.expire(name, seconds)
    _audit(caller, token)
    return token


async def revoke_token(caller: Caller, name: str) -> None:
    _audit(caller, await caller.authorize_operator().tokens.revoke(name))


async def search_audit(
    caller: Caller, since: datetime | None, cursor: str | None, limit: int, **equal: str | None
) -> Page[AuditEntry]:
    return await caller.authorize_operator().audit.search(since, cursor, limit, **equal)


async def verify_store(caller: Caller, report: ProgressCallback) -> VerificationReport:
    return await caller.authorize_operator().maintain(verification.verify, report)


async def collect_garbage(caller: Caller, report: ProgressCallback, *, dry_run: bool) -> CollectionReport:
    return await caller.authorize_operator().maintain(partial(collection.collect, dry_run=dry_run), report)


async def store_usage(caller: Caller, report: ProgressCallback) -> UsageReport:
    return await caller.authorize_operator().maintain(usage.usage, report)


def _audit(caller: Caller, token: TokenInfo) -> None:
    expires_at = token.expires_at.isoformat(timespec="seconds") if token.expires_at else None
    caller.audit(name=token.name, id=token.id, sandboxes=" ".join(token.sandboxes))
    caller.audit(read_only="true" if token.read_only else None, expires_at=expires_at)
