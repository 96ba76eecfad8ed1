"""Routes for a sandbox's files."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...models import (
    OCTAL,
    FileChange,
    FileInfo,
    MkdirRequest,
    MoveRequest,
    Page,
    Path,
    User,
    WatchStarted,
    WrittenFile,
)
from ...service import files, watches
from ..middleware.permissions import uses
from ..schema import streams
from ..streaming import Streamed, ndjson
from .parameters import BYTES, TAR, ApiCaller, Cursor, Limit, SandboxName
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/files", tags=["files"], route_class=StrictRoute)

Mode = Annotated[str | None, Query(pattern=OCTAL, description="The permissions in octal, such as 755.")]
WAKE = "If false, do not wake the sandbox or reset its idle timer. A stopped sandbox gets 409 `not_running`."
Wake = Annotated[bool, Query(description=WAKE)]


@router.get("", response_class=Response, responses={200: BYTES})
@uses
async def read_file(
    caller: ApiCaller, name: SandboxName, path: Path, user: User | None = None, wake: Wake = True
) -> Response:
    """Download a file. A relative path starts at the sandbox's working directory."""
    return Streamed(files.read(caller, name, path, user, wake=wake), "application/octet-stream")


@router.put("", openapi_extra={"requestBody": BYTES})
@uses
async def write_file(
    caller: ApiCaller,
    name: SandboxName,
    path: Path,
    request: Request,
    mode: Mode = None,
    user: User | None = None,
) -> WrittenFile:
    """Upload a file, creating its parent directories. The old content stays until the upload is complete."""
    return await files.write(caller, name, path, request.stream(), mode, user)


@router.delete("", status_code=204)
@uses
async def delete_file(
    caller: ApiCaller, name: SandboxName, path: Path, recursive: bool = False, user: User | None = None
) -> None:
    """Delete a file or an empty directory, or with `recursive` any directory."""
    await files.delete(caller, name, path, user, recursive=recursive)


@router.get("/list")
@uses
async def list_files(
    caller: ApiCaller,
    name: SandboxName,
    path: Path = ".",
    user: User | None = None,
    cursor: Cursor = None,
    limit: Limit = 1000,
    wake: Wake = True,
) -> Page[FileInfo]:
    """List a directory's entries in order of name."""
    return await files.list_directory(caller, name, path, cursor, limit, user, wake=wake)


@router.get("/stat")
@uses
async def stat_file(
    caller: ApiCaller,
    name: SandboxName,
    path: Path,
    follow: Annotated[bool, Query(description="Describe what a symbolic link points to.")] = False,
    user: User | None = None,
    wake: Wake = True,
) -> FileInfo:
    """Show the type, size, owner and permissions of a path."""
    return await files.get(caller, name, path, user, follow=follow, wake=wake)


@router.get("/watch", response_class=Response, responses=streams(WatchStarted, FileChange))
@uses
async def watch_files(
    caller: ApiCaller, name: SandboxName, path: Path = ".", recursive: bool = False, user: User | None = None
) -> Response:
    """Stream the changes in a directory, after a `start` event. The sandbox stays awake meanwhile."""
    return ndjson(watches.follow(caller, name, path, user, recursive=recursive))


@router.post("/mkdir")
@uses
async def make_directory(caller: ApiCaller, name: SandboxName, body: MkdirRequest) -> FileInfo:
    """Create a directory and its parents. It is not an error if the directory exists."""
    return await files.make_directory(caller, name, body)


@router.post("/move")
@uses
async def move_file(caller: ApiCaller, name: SandboxName, body: MoveRequest) -> FileInfo:
    """Move or rename a file or a directory."""
    return await files.move(caller, name, body)


@router.get("/archive", response_class=Response, responses={200: {"content": {TAR: {}}}})
@uses
async def read_archive(
    caller: ApiCaller, name: SandboxName, path: Path, user: User | None = None
) -> Response:
    """Download a directory's content as a tar archive."""
    return Streamed(files.read_archive(caller, name, path, user), TAR)


@router.put("/archive", status_code=204, openapi_extra={"requestBody": {"content": {TAR: {}}}})
@uses
async def write_archive(
    caller: ApiCaller, name: SandboxName, path: Path, request: Request, user: User | None = None
) -> None:
    """Unpack a tar archive, plain or gzipped, into a directory. The directory is created if needed."""
    await files.write_archive(caller, name, path, request.stream(), user)
