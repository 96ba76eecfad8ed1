"""Routes for tokens and the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from ...models import AuditEntry, Grant, Name, NewToken, Page, TokenChanges, TokenInfo, TokenRequest
from ...service import admin
from ..middleware.permissions import administers, filters
from .parameters import ApiCaller, Cursor, Limit
from .strict_route import StrictRoute

router = APIRouter(tags=["access"], route_class=StrictRoute)


@router.get("/whoami")
@filters
async def whoami(caller: ApiCaller) -> Grant:
    """Show what the token of this call permits."""
    return caller.grant


@router.post("/tokens", status_code=201)
@administers
async def create_token(caller: ApiCaller, body: TokenRequest) -> NewToken:
    """Create a limited token. Its value is shown only in this response."""
    return await admin.create_token(caller, body)


@router.get("/tokens")
@administers
async def list_tokens(caller: ApiCaller, cursor: Cursor = None, limit: Limit = 100) -> Page[TokenInfo]:
    """List tokens, newest first, including expired ones."""
    return await admin.list_tokens(caller, cursor, limit)


@router.get("/tokens/{name}")
@administers
async def read_token(caller: ApiCaller, name: Name) -> TokenInfo:
    """Show a token, without its value."""
    return await admin.get_token(caller, name)


@router.patch("/tokens/{name}")
@administers
async def expire_token(caller: ApiCaller, name: Name, body: TokenChanges) -> TokenInfo:
    """Change a token's expiry, templates or caps. This can also renew a token that has expired."""
    return await admin.change_token(caller, name, body)


@router.delete("/tokens/{name}", status_code=204)
@administers
async def revoke_token(caller: ApiCaller, name: Name) -> None:
    """Revoke a token permanently. Its open calls and sign-ins end, and its name can be used again."""
    await admin.revoke_token(caller, name)


@router.get("/audit")
@administers
async def list_audit_entries(
    caller: ApiCaller,
    sandbox: Name | None = None,
    token: Annotated[Name | None, Query(description="A token's name, or `operator`.")] = None,
    action: Annotated[Name | None, Query(description="An `operationId`.")] = None,
    since: AwareDatetime | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[AuditEntry]:
    """List the calls that could change something or were forbidden, newest first."""
    return await admin.search_audit(caller, since, cursor, limit, sandbox=sandbox, token=token, action=action)
