from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...models import OCTAL, FileInfo, MkdirRequest, MoveRequest, Page, Path, User, WrittenFile
from ...service import files
from ...service.at_most_once import change
from ...service.dispatch import ask
from ...service.paging import from_cursor, to_cursor
from ..middleware.audit import record
from ..middleware.permissions import uses
from ..streaming import Streamed
from .parameters import BYTES, TAR, Ctx, Cursor, Limit, SandboxName, note_caller
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/files", tags=["files"], route_class=StrictRoute)

Mode = Annotated[str | None, Query(pattern=OCTAL, description="In octal, such as 755.")]


@router.get("", response_class=Response, responses={200: BYTES})
@uses
async def read_file(ctx: Ctx, name: SandboxName, path: Path, user: User | None = None) -> Response:
    """A relative path starts at the sandbox's working directory."""
    return Streamed(files.read(ctx, name, "read_file", path, user), "application/octet-stream")


@router.put("", openapi_extra={"requestBody": BYTES})
@uses
async def write_file(
    ctx: Ctx, name: SandboxName, path: Path, request: Request, mode: Mode = None, user: User | None = None
) -> WrittenFile:
    """Makes parent directories. The old content stays until all of the new has arrived."""
    await note_caller(request, name)
    record(request, path=path)
    return await files.write(ctx, name, path, request.stream(), _octal(mode), user)


@router.delete("", status_code=204)
@uses
async def delete_file(
    ctx: Ctx,
    name: SandboxName,
    path: Path,
    request: Request,
    recursive: bool = False,
    user: User | None = None,
) -> None:
    await note_caller(request, name)
    record(request, path=path)
    await change(ctx, name, "delete_file", path=path, recursive=recursive, user=user)


@router.get("/list")
@uses
async def list_files(
    ctx: Ctx,
    name: SandboxName,
    path: Path = ".",
    user: User | None = None,
    cursor: Cursor = None,
    limit: Limit = 1000,
) -> Page[FileInfo]:
    """A directory's entries in order of name."""
    items, last = await files.list_folder(ctx, name, path, from_cursor(cursor), limit, user)
    return Page(items=items, next_cursor=last and to_cursor(last))


@router.get("/stat")
@uses
async def stat_file(
    ctx: Ctx,
    name: SandboxName,
    path: Path,
    follow: Annotated[bool, Query(description="Describe what a symbolic link points to.")] = False,
    user: User | None = None,
) -> FileInfo:
    return files.describe(await ask(ctx, name, "stat", path=path, follow=follow, user=user))


@router.post("/mkdir")
@uses
async def make_directory(ctx: Ctx, name: SandboxName, body: MkdirRequest, request: Request) -> FileInfo:
    """With its parents. One that exists is no error."""
    await note_caller(request, name)
    record(request, path=body.path)
    return files.describe(
        await ask(ctx, name, "mkdir", path=body.path, mode=_octal(body.mode), user=body.user)
    )


@router.post("/move")
@uses
async def move_file(ctx: Ctx, name: SandboxName, body: MoveRequest, request: Request) -> FileInfo:
    await note_caller(request, name)
    record(request, path=body.path, to=body.to)
    return files.describe(await change(ctx, name, "move", **body.model_dump()))


@router.get("/archive", response_class=Response, responses={200: {"content": {TAR: {}}}})
@uses
async def read_archive(ctx: Ctx, name: SandboxName, path: Path, user: User | None = None) -> Response:
    """What is in a directory, as a tar."""
    return Streamed(files.read(ctx, name, "read_archive", path, user), TAR)


@router.put("/archive", status_code=204, openapi_extra={"requestBody": {"content": {TAR: {}}}})
@uses
async def write_archive(
    ctx: Ctx, name: SandboxName, path: Path, request: Request, user: User | None = None
) -> None:
    """Unpacks a tar, plain or gzipped, into a directory, which is made if need be."""
    await note_caller(request, name)
    record(request, path=path)
    await files.write_archive(ctx, name, path, request.stream(), user)


def _octal(mode: str | None) -> int | None:
    return int(mode, 8) if mode else None
