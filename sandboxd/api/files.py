from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ..lifecycle import work
from ..models import Path, User, WrittenFile
from .parameters import BYTES, Ctx, SandboxName, note_caller
from .routing import StrictRoute
from .streaming import Streamed

router = APIRouter(prefix="/sandboxes/{name}/files", tags=["files"], route_class=StrictRoute)

Mode = Annotated[str | None, Query(pattern=r"^(0o?)?[0-7]{1,4}$", description="In octal, such as 755.")]


@router.get("", response_class=Response, responses={200: BYTES})
async def read_file(ctx: Ctx, name: SandboxName, path: Path, user: User | None = None) -> Response:
    """A relative path starts at the sandbox's working directory."""
    return Streamed(work.read_file(ctx, name, path, user), "application/octet-stream")


@router.put("", openapi_extra={"requestBody": BYTES})
async def write_file(
    ctx: Ctx, name: SandboxName, path: Path, request: Request, mode: Mode = None, user: User | None = None
) -> WrittenFile:
    """Makes parent directories. The old content stays until all of the new has arrived."""
    await note_caller(request, name)
    return await work.write_file(ctx, name, path, request.stream(), int(mode, 8) if mode else None, user)


@router.delete("", status_code=204)
async def delete_file(
    ctx: Ctx,
    name: SandboxName,
    path: Path,
    request: Request,
    recursive: bool = False,
    user: User | None = None,
) -> None:
    await note_caller(request, name)
    await work.delete_file(ctx, name, path, recursive, user)
