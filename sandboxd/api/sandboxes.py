from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import StringConstraints

from ..db import sandboxes as queries
from ..db.tables import Sandbox
from ..lifecycle import Context, sandboxes, timeline
from ..models import (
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
from .parameters import Ctx, Cursor, Limit, SandboxName, note_caller
from .routing import StrictRoute

router = APIRouter(prefix="/sandboxes", tags=["sandboxes"], route_class=StrictRoute)

LabelFilter = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._/@-]+(=[^\x00]*)?$")]


@router.get("")
async def list_sandboxes(
    ctx: Ctx,
    label: Annotated[list[LabelFilter], Query(default_factory=list, description="`KEY` or `KEY=VALUE`.")],
    prefix: Text = "",
    search: Annotated[Text, Query(description="Part of the name, in any case.")] = "",
    state: State | None = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SandboxInfo]:
    """Newest first. Wakes nothing."""
    rows, next_cursor = await ctx.db(queries.search, prefix, search, state, label, cursor, limit)
    return Page(items=[render(ctx, row) for row in rows], next_cursor=next_cursor)


@router.put("/{name}", responses={201: {"model": SandboxInfo, "description": "Created"}})
async def get_or_create_sandbox(
    ctx: Ctx,
    name: SandboxName,
    response: Response,
    settings: Settings | None = None,
    wake: bool = True,
    if_none_match: Annotated[Literal["*"] | None, Header(description="Refuse a name that is taken.")] = None,
) -> SandboxInfo:
    """Settings apply only at creation."""
    opened = await sandboxes.get_or_create(
        ctx, name, settings or Settings(), wake=wake, only_new=bool(if_none_match)
    )
    response.status_code = 201 if opened.created else 200
    return render(ctx, opened.row).model_copy(update={"ignored_settings": opened.ignored_settings})


@router.get("/{name}")
async def read_sandbox(ctx: Ctx, name: SandboxName) -> SandboxInfo:
    """Never wakes, and never counts as use."""
    return render(ctx, await ctx.db(queries.get, name))


@router.patch("/{name}")
async def change_sandbox(ctx: Ctx, name: SandboxName, changes: Changes) -> SandboxInfo:
    return render(ctx, await sandboxes.change(ctx, name, changes))


@router.delete("/{name}", status_code=204)
async def delete_sandbox(ctx: Ctx, name: SandboxName, purge: bool = False) -> None:
    """With its snapshots, except the labelled ones; `purge` takes those too."""
    await sandboxes.delete(ctx, name, purge=purge)


@router.post("/{name}/stop")
async def stop_sandbox(ctx: Ctx, name: SandboxName, request: StopRequest | None = None) -> SandboxInfo:
    """Snapshot and stop; returns once that is durable. Deletes a sandbox that is not persistent."""
    return render(ctx, await sandboxes.stop(ctx, name, evict=bool(request and request.evict)))


@router.post("/{name}/fork", status_code=201)
async def fork_sandbox(ctx: Ctx, name: SandboxName, body: ForkRequest) -> SandboxInfo:
    """A new sandbox with the present files and settings. It starts at its first use."""
    return render(ctx, await timeline.fork(ctx, name, body))


@router.post("/{name}/rollback")
async def roll_back(ctx: Ctx, name: SandboxName, body: RollbackRequest, request: Request) -> RollbackResult:
    """Stops the sandbox, which snapshots the state that is replaced."""
    await note_caller(request, name)
    row, replaced = await timeline.roll_back(ctx, name, body.snapshot)
    return RollbackResult(**dict(render(ctx, row)), replaced_snapshot=replaced)


@router.post("/{name}/restore")
async def restore_path(ctx: Ctx, name: SandboxName, body: RestoreRequest, request: Request) -> RestoreResult:
    """Puts one file or directory back, after a snapshot of what it replaces. Wakes the sandbox."""
    await note_caller(request, name)
    return await timeline.restore_path(ctx, name, body.snapshot, body.path)


@router.get("/{name}/sessions")
async def list_sessions(
    ctx: Ctx, name: SandboxName, cursor: Cursor = None, limit: Limit = 100
) -> Page[SessionInfo]:
    rows, next_cursor = await ctx.db(queries.sessions, name, cursor, limit)
    items = [SessionInfo.model_validate(row, from_attributes=True) for row in rows]
    return Page(items=items, next_cursor=next_cursor)


def render(ctx: Context, row: Sandbox) -> SandboxInfo:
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
        **row.settings,
    )
