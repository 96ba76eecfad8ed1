"""Tokens, and the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import AwareDatetime

from ...access.tokens import describe
from ...db import tokens as queries
from ...models import AuditEntry, Grant, Name, NewToken, Page, TokenChanges, TokenInfo, TokenRequest
from ..middleware.audit import record
from ..middleware.permissions import administers, filters
from .parameters import Ctx, Cursor, Limit, grant_of
from .strict_route import StrictRoute

router = APIRouter(tags=["access"], route_class=StrictRoute)


@router.get("/whoami")
@filters
async def whoami(request: Request) -> Grant:
    """What the token of this call grants."""
    return grant_of(request)


@router.post("/tokens", status_code=201)
@administers
async def create_token(ctx: Ctx, body: TokenRequest, request: Request) -> NewToken:
    """Only this reply has the token's value."""
    made = await ctx.tokens.create(body)
    _record(request, made)
    return made


@router.get("/tokens")
@administers
async def list_tokens(ctx: Ctx, cursor: Cursor = None, limit: Limit = 100) -> Page[TokenInfo]:
    """Newest first, expired ones too."""
    rows, next_cursor = await ctx.db(queries.search, cursor, limit)
    return Page(items=[describe(row) for row in rows], next_cursor=next_cursor)


@router.get("/tokens/{name}")
@administers
async def read_token(ctx: Ctx, name: Name) -> TokenInfo:
    return describe(await ctx.db(queries.get, name))


@router.patch("/tokens/{name}")
@administers
async def expire_token(ctx: Ctx, name: Name, body: TokenChanges, request: Request) -> TokenInfo:
    """Sets when it expires, also if it has."""
    info = await ctx.tokens.expire(name, body.expires_in)
    _record(request, info)
    return info


@router.delete("/tokens/{name}", status_code=204)
@administers
async def revoke_token(ctx: Ctx, name: Name, request: Request) -> None:
    """For good. Its open calls and its sign-ins end, and its name is free."""
    _record(request, await ctx.tokens.revoke(name))


@router.get("/audit")
@administers
async def list_audit_entries(
    ctx: Ctx,
    sandbox: Name | None = None,
    token: Annotated[Name | None, Query(description="A token's name, or `operator`.")] = None,
    action: Annotated[Name | None, Query(description="An `operationId`.")] = None,
    since: AwareDatetime | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[AuditEntry]:
    """Calls that could change something, and those that were forbidden. Newest first."""
    return await ctx.audit.search(since, cursor, limit, sandbox=sandbox, token=token, action=action)


def _record(request: Request, token: TokenInfo) -> None:
    record(
        request,
        name=token.name,
        id=token.id,
        sandboxes=" ".join(token.sandboxes),
        read_only="true" if token.read_only else None,
        expires_at=token.expires_at.isoformat(timespec="seconds") if token.expires_at else None,
    )
