"""Routes for sandboxes as a whole."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Response
from pydantic import StringConstraints

from ...models import (
    Age,
    ApiState,
    Changes,
    DeadlineRequest,
    ForkRequest,
    ImageName,
    Page,
    RestoreRequest,
    RestoreResult,
    RollbackRequest,
    RollbackResult,
    SandboxInfo,
    SessionInfo,
    Settings,
    StopRequest,
    Text,
    UpgradeRequest,
    UpgradeResult,
)
from ...service import forks, restores, sandboxes, upgrades
from ...service.settings import change as change_settings
from ...service.settings import set_deadline as change_deadline
from ..middleware.permissions import changes, filters, reads
from .parameters import ApiCaller, Cursor, Limit, SandboxName
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes", tags=["sandboxes"], route_class=StrictRoute)

LabelFilter = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._/@-]+(=[^\x00]*)?$")]


@router.get("")
@filters
async def list_sandboxes(
    caller: ApiCaller,
    label: Annotated[list[LabelFilter], Query(default_factory=list, description="`KEY` or `KEY=VALUE`.")],
    prefix: Text = "",
    search: Annotated[Text, Query(description="Part of the name, in upper or lower case.")] = "",
    state: ApiState | None = None,
    paused: bool | None = None,
    image: Annotated[ImageName | None, Query(description="The name or id of the sandbox's image.")] = None,
    older_than: Annotated[Age | None, Query(description="The least seconds since its creation.")] = None,
    unused_for: Annotated[Age | None, Query(description="The least seconds since its last use.")] = None,
    sort: Literal["created", "last_used"] = "created",
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[SandboxInfo]:
    """List sandboxes, newest or most recently used first. Does not wake any."""
    labels = [
        (key, value if equals else None) for key, equals, value in (item.partition("=") for item in label)
    ]
    wanted = sandboxes.Filter(None, prefix, search, state, paused, labels, image, older_than, unused_for)
    return await sandboxes.search(caller, wanted, cursor, limit, order=sort)


@router.put("/{name}", responses={201: {"model": SandboxInfo, "description": "Created"}})
@changes
async def get_or_create_sandbox(
    caller: ApiCaller,
    name: SandboxName,
    response: Response,
    settings: Settings | None = None,
    wake: bool = True,
    if_none_match: Annotated[Literal["*"] | None, Header(description="Refuse a name that is taken.")] = None,
) -> SandboxInfo:
    """Get the sandbox with this name, or create it, and wake it. The settings apply only at creation."""
    settings, only_new = settings or Settings(), bool(if_none_match)
    info, created = await sandboxes.get_or_create(caller, name, settings, start=wake, only_new=only_new)
    response.status_code = 201 if created else 200
    return info


@router.get("/{name}")
@reads
async def read_sandbox(caller: ApiCaller, name: SandboxName) -> SandboxInfo:
    """Show a sandbox's state and settings. Does not wake it or reset its idle timer."""
    return await sandboxes.get(caller, name)


@router.patch("/{name}")
@changes
async def change_sandbox(caller: ApiCaller, name: SandboxName, body: Changes) -> SandboxInfo:
    """Change settings. Each setting that is given is replaced whole, and takes effect at once."""
    return await change_settings(caller, name, body)


@router.delete("/{name}", status_code=204)
@changes
async def delete_sandbox(caller: ApiCaller, name: SandboxName, purge: bool = False) -> None:
    """Delete a sandbox and its snapshots. Labelled snapshots stay, unless `purge` is true."""
    await sandboxes.delete_sandbox(caller, name, purge=purge)


@router.put("/{name}/deadline")
@changes
async def set_deadline(caller: ApiCaller, name: SandboxName, body: DeadlineRequest) -> SandboxInfo:
    """Have a sandbox paused, stopped or deleted after a time, even if it is in use. Does not wake it."""
    return await change_deadline(caller, name, body)


@router.delete("/{name}/deadline")
@changes
async def clear_deadline(caller: ApiCaller, name: SandboxName) -> SandboxInfo:
    """Remove a sandbox's deadline, if it has one."""
    return await change_deadline(caller, name, None)


@router.post("/{name}/pause")
@changes
async def pause_sandbox(caller: ApiCaller, name: SandboxName) -> SandboxInfo:
    """Save a sandbox's files, and freeze its processes until its next use. A stopped one stays stopped."""
    return await sandboxes.pause_sandbox(caller, name)


@router.post("/{name}/stop")
@changes
async def stop_sandbox(
    caller: ApiCaller, name: SandboxName, request: StopRequest | None = None
) -> SandboxInfo:
    """Stop a sandbox, and answer once its snapshot is durable. One that is not persistent is deleted."""
    return await sandboxes.stop_sandbox(caller, name, and_evict=bool(request and request.evict))


@router.post("/{name}/fork", status_code=201)
@changes
async def fork_sandbox(caller: ApiCaller, name: SandboxName, body: ForkRequest) -> SandboxInfo:
    """Create a sandbox with this sandbox's current files and settings. The fork starts at its first use."""
    return await forks.fork(caller, name, body)


@router.post("/{name}/rollback")
@changes
async def roll_back(caller: ApiCaller, name: SandboxName, body: RollbackRequest) -> RollbackResult:
    """Return all files to a snapshot. The sandbox is stopped first, which saves the files that it had."""
    return await restores.roll_back(caller, name, body.snapshot)


@router.post("/{name}/upgrade")
@changes
async def upgrade_sandbox(
    caller: ApiCaller, name: SandboxName, body: UpgradeRequest | None = None
) -> UpgradeResult:
    """Lay the sandbox's changes over a new image. Its processes end, and a rollback undoes the upgrade."""
    return await upgrades.upgrade_sandbox(caller, name, body or UpgradeRequest())


@router.post("/{name}/restore")
@changes
async def restore_path(caller: ApiCaller, name: SandboxName, body: RestoreRequest) -> RestoreResult:
    """Restore one file or directory from a snapshot. This wakes the sandbox, and takes a snapshot first."""
    return await restores.restore_path(caller, name, body)


@router.get("/{name}/sessions")
@reads
async def list_sessions(
    caller: ApiCaller, name: SandboxName, cursor: Cursor = None, limit: Limit = 100
) -> Page[SessionInfo]:
    """List the sandbox's sessions, newest first, with how each began and ended."""
    return await sandboxes.list_sessions(caller, name, cursor, limit)
