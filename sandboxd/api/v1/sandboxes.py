from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import StringConstraints

from ...db import sandboxes as queries
from ...db.tables import SandboxRow
from ...lifecycle import Context
from ...models import (
    Changes,
    CurrentSession,
    ForkRequest,
    Page,
    RestoreRequest,
    RestoreResult,
    RollbackRequest,
    RollbackResult,
    SandboxInfo,
    SessionInfo,
    Settings,
    State,
    StopRequest,
    Text,
)
from ...service import sandboxes, snapshots
from ..middleware.audit import record
from ..middleware.permissions import changes, check_covered, check_reached, filters, reads
from .no_retry import not_repeatable
from .parameters import Ctx, Cursor, Limit, SandboxName, grant_of, note_caller
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes", tags=["sandboxes"], route_class=StrictRoute)

LabelFilter = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._/@-]+(=[^\x00]*)?$")]


@router.get("")
@filters
async def list_sandboxes(
    ctx: Ctx,
    request: Request,
    label: Annotated[list[LabelFilter], Query(default_factory=list, description="`KEY` or `KEY=VALUE`.")],
    prefix: Text = "",
    search: Annotated[Text, Query(description="Part of the name, in any case.")] = "",
    state: State | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SandboxInfo]:
    """Newest first. Wakes nothing."""
    reach = grant_of(request).sandboxes
    rows, next_cursor = await ctx.db(queries.search, reach, prefix, search, state, label, cursor, limit)
    return Page(items=[render(ctx, row) for row in rows], next_cursor=next_cursor)


@router.put("/{name}", responses={201: {"model": SandboxInfo, "description": "Created"}})
@changes
async def get_or_create_sandbox(
    ctx: Ctx,
    name: SandboxName,
    request: Request,
    response: Response,
    settings: Settings | None = None,
    wake: bool = True,
    if_none_match: Annotated[Literal["*"] | None, Header(description="Refuse a name that is taken.")] = None,
) -> SandboxInfo:
    """Settings apply only at creation."""
    settings, reach = settings or Settings(), grant_of(request).sandboxes
    opened = await sandboxes.get_or_create(
        ctx, name, settings, reach, wake=wake, only_new=bool(if_none_match)
    )
    if opened.created:
        record(
            request,
            image=opened.row.image["name"],
            snapshot=settings.from_snapshot,
            settings=_names(settings),
        )
    else:
        record(request).routine = True
    response.status_code = 201 if opened.created else 200
    return render(ctx, opened.row).model_copy(update={"ignored_settings": opened.ignored_settings})


@router.get("/{name}")
@reads
async def read_sandbox(ctx: Ctx, name: SandboxName) -> SandboxInfo:
    """Never wakes, and never counts as use."""
    return render(ctx, await ctx.db(queries.get, name))


@router.patch("/{name}")
@changes
async def change_sandbox(ctx: Ctx, name: SandboxName, body: Changes, request: Request) -> SandboxInfo:
    record(request, settings=_names(body))
    return render(ctx, await sandboxes.change(ctx, name, body))


@router.delete("/{name}", status_code=204)
@changes
@not_repeatable
async def delete_sandbox(ctx: Ctx, name: SandboxName, request: Request, purge: bool = False) -> None:
    """With its snapshots, except the labelled ones; `purge` takes those too."""
    record(request, purge="true" if purge else None)
    await sandboxes.delete(ctx, name, purge=purge)


@router.post("/{name}/stop")
@changes
async def stop_sandbox(ctx: Ctx, name: SandboxName, request: StopRequest | None = None) -> SandboxInfo:
    """Snapshot and stop; returns once that is durable. Deletes a sandbox that is not persistent."""
    return render(ctx, await sandboxes.stop(ctx, name, evict=bool(request and request.evict)))


@router.post("/{name}/fork", status_code=201)
@changes
@not_repeatable
async def fork_sandbox(ctx: Ctx, name: SandboxName, body: ForkRequest, request: Request) -> SandboxInfo:
    """A new sandbox with the present files and settings. It starts at its first use."""
    check_covered(grant_of(request), body.name)
    record(request, to=body.name, settings=_names(body))
    return render(ctx, await snapshots.fork(ctx, name, body))


@router.post("/{name}/rollback")
@changes
@not_repeatable
async def roll_back(ctx: Ctx, name: SandboxName, body: RollbackRequest, request: Request) -> RollbackResult:
    """Stops the sandbox, which snapshots the state that is replaced."""
    await check_reached(ctx.db, grant_of(request), body.snapshot)
    record(request, snapshot=body.snapshot)
    await note_caller(request, name)
    row, replaced = await snapshots.roll_back(ctx, name, body.snapshot)
    return RollbackResult(**dict(render(ctx, row)), replaced_snapshot=replaced)


@router.post("/{name}/restore")
@changes
@not_repeatable
async def restore_path(ctx: Ctx, name: SandboxName, body: RestoreRequest, request: Request) -> RestoreResult:
    """Puts one file or directory back, after a snapshot of what it replaces. Wakes the sandbox."""
    await check_reached(ctx.db, grant_of(request), body.snapshot)
    record(request, snapshot=body.snapshot, path=body.path)
    await note_caller(request, name)
    return await snapshots.restore_path(ctx, name, body.snapshot, body.path)


@router.get("/{name}/sessions")
@reads
async def list_sessions(
    ctx: Ctx, name: SandboxName, cursor: Cursor = None, limit: Limit = 100
) -> Page[SessionInfo]:
    rows, next_cursor = await ctx.db(queries.sessions, name, cursor, limit)
    items = [SessionInfo.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next_cursor=next_cursor)


def render(ctx: Context, row: SandboxRow) -> SandboxInfo:
    session = ctx.sessions.get(row.name)
    return SandboxInfo(
        id=row.id,
        name=row.name,
        state="stopped" if row.state == "deleted" else row.state,
        created_at=row.created_at,
        last_used_at=session.last_used_at if session else row.last_used_at,
        snapshot=row.head,
        saved_at=row.saved_at,
        save_error=row.save_error,
        session=CurrentSession(id=row.session_id, origin=row.session_origin)
        if row.session_id and row.session_origin
        else None,
        caller=row.caller or None,
        caller_since=row.caller_since,
        unenforced_limits=list(ctx.runtime.unenforced_limits),
        **row.settings,
    )


def _names(given: Changes) -> str:
    return " ".join(sorted(given.model_fields_set - {"name"}))
