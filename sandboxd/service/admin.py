"""The operator's work: tokens, default settings, the audit trail, and maintenance of the store."""

from datetime import datetime
from functools import partial
from typing import Any

from ..access.tokens import describe
from ..db import index, tokens
from ..lifecycle.settings import check_caps, check_network
from ..lifecycle.unused import delete_expired_snapshots
from ..models import (
    AuditEntry,
    Changes,
    CollectionReport,
    NewToken,
    Page,
    Settings,
    TokenChanges,
    TokenInfo,
    TokenRequest,
    UsageReport,
    VerificationReport,
)
from ..snapshots.maintenance import ProgressCallback, collection, usage, verification
from ..snapshots.records import DefaultsRecord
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


async def change_token(caller: Caller, name: str, changes: TokenChanges) -> TokenInfo:
    token = await caller.authorize_operator().tokens.change(name, changes)
    _audit(caller, token)
    return token


async def revoke_token(caller: Caller, name: str) -> None:
    _audit(caller, await caller.authorize_operator().tokens.revoke(name))


async def get_defaults(caller: Caller) -> dict[str, Any]:
    """Any token may read the defaults, since its new sandboxes show them anyway."""
    return await caller.authorize_search()[0].db(index.defaults)


async def set_defaults(caller: Caller, defaults: Changes) -> dict[str, Any]:
    """Replace the defaults. The store has them too, or a recovery would silently open the network."""
    ctx, settings = caller.authorize_operator(), defaults.given()
    caller.audit(settings=" ".join(settings))
    check_caps(ctx.config, defaults)
    check_network(ctx.config, Settings.model_validate(settings))

    async def work() -> None:
        await ctx.ping_store()
        await ctx.repository.threads(ctx.repository.write_defaults, DefaultsRecord(settings=settings))
        await ctx.db(index.set_defaults, settings)

    await ctx.sessions.with_lock(":defaults", work)
    return settings


async def search_audit(
    caller: Caller, since: datetime | None, cursor: str | None, limit: int, **equal: str | None
) -> Page[AuditEntry]:
    return await caller.authorize_operator().audit.search(since, cursor, limit, **equal)


async def verify_store(caller: Caller, report: ProgressCallback) -> VerificationReport:
    return await caller.authorize_operator().maintain(verification.verify, report)


async def collect_garbage(caller: Caller, report: ProgressCallback, *, dry_run: bool) -> CollectionReport:
    ctx = caller.authorize_operator()
    if not dry_run:
        await delete_expired_snapshots(ctx)
    return await ctx.maintain(partial(collection.collect, dry_run=dry_run), report)


async def store_usage(caller: Caller, report: ProgressCallback) -> UsageReport:
    return await caller.authorize_operator().maintain(usage.usage, report)


def _audit(caller: Caller, token: TokenInfo) -> None:
    expires_at = token.expires_at.isoformat(timespec="seconds") if token.expires_at else None
    caller.audit(name=token.name, id=token.id, sandboxes=" ".join(token.sandboxes))
    caller.audit(read_only="true" if token.read_only else None, expires_at=expires_at)
    caps = token.model_dump(include={"max_sandboxes", "max_running"}, exclude_none=True)
    caller.audit(templates=" ".join(token.templates), **{key: str(cap) for key, cap in caps.items()})
