"""Reading and writing files over plain HTTP, and the rest of the service `filesystem.Filesystem`."""

import posixpath
import stat
from contextlib import aclosing, suppress
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import Field, TypeAdapter
from starlette.responses import Response

from ....errors import ConflictError, InvalidRequestError, NotFoundError, SandboxdError, TooLargeError
from ....models import FileInfo, MkdirRequest, MoveRequest, Path, Text, User
from ....service import files
from ...streaming import Streamed
from ...translation.calls import Body, json_reply
from ..calls import Call, Style, as_root_for, from_home, new_router
from ..uploads import read_uploads

METADATA_HEADER = "x-metadata-"
MAX_LISTED, MAX_LISTED_BYTES = 100_000, 48 << 20
PAGE = 500
TYPE_BITS = {
    "directory": stat.S_IFDIR,
    "symlink": stat.S_IFLNK,
    "fifo": stat.S_IFIFO,
    "socket": stat.S_IFSOCK,
}

router = new_router()
PathText = Annotated[Text, Field(max_length=4096)]
_PATH = TypeAdapter(Path)


class _Transfer(Body):
    path: PathText = ""
    username: User | None = None
    signature: str | None = None
    signature_expiration: str | None = Field(None, alias="signature_expiration")


class Place(Body):
    path: PathText = ""


class _List(Place):
    depth: Annotated[int, Field(ge=0)] = 1


class _Move(Body):
    source: Path
    destination: Path


@router.add("GET", "/files", Style.HTTP)
async def read_file(call: Call) -> Response:
    query = call.query(_Transfer)
    parts = files.read(
        call.caller, call.name, from_home(query.path, query.username), as_root_for(query.username)
    )
    response = Streamed(parts, "application/octet-stream")
    file_name = quote(posixpath.basename(query.path), safe="")
    response.headers["content-disposition"] = f"attachment; filename*=utf-8''{file_name}"
    return _for_any_page(response, query)


@router.add("POST", "/files", Style.HTTP)
async def write_files(call: Call) -> Response:
    """Write the upload's files. The query's `path`, which a signature covers, wins over a file's name."""
    query, written = call.query(_Transfer), []
    headers = call.request.headers.items()
    metadata = {
        key.removeprefix(METADATA_HEADER): value for key, value in headers if key.startswith(METADATA_HEADER)
    }
    async with aclosing(read_uploads(call.request)) as uploads:
        async for file_name, content in uploads:
            if not (query.path or file_name):
                raise InvalidRequestError("invalid_request", "Give the file's `path` in the query.")
            path = from_home(_PATH.validate_python(query.path or file_name), query.username)
            path = (
                await files.write(
                    call.caller, call.name, path, content, None, as_root_for(query.username), metadata
                )
            ).path
            written.append(
                {"name": posixpath.basename(path), "type": "file", "path": path, "metadata": metadata}
            )
    if not written:
        raise InvalidRequestError("invalid_request", "The form has no field named `file`.")
    return _for_any_page(json_reply(written), query)


@router.add("POST", "/filesystem.Filesystem/Stat", Style.UNARY)
async def stat_file(call: Call) -> Response:
    path = from_home((await call.body(Place)).path, call.user)
    try:
        return json_reply(
            {
                "entry": describe(
                    await files.get(call.caller, call.name, path, as_root_for(call.user), follow=False)
                )
            }
        )
    except SandboxdError as error:
        if error.errno == "ENOTDIR":  # so that `exists` is false below a file
            raise NotFoundError("file_not_found", error.detail) from error
        raise


@router.add("POST", "/filesystem.Filesystem/MakeDir", Style.UNARY)
async def make_directory(call: Call) -> Response:
    path = from_home((await call.body(Place)).path, call.user)
    with suppress(NotFoundError):
        if (
            await files.get(call.caller, call.name, path, as_root_for(call.user), follow=True)
        ).type == "directory":
            raise ConflictError("file_exists", f"The directory {path} exists already.")
    made = await files.make_directory(
        call.caller, call.name, MkdirRequest(path=path, user=as_root_for(call.user))
    )
    return json_reply({"entry": describe(made)})


@router.add("POST", "/filesystem.Filesystem/Move", Style.UNARY)
async def move_file(call: Call) -> Response:
    body, user = await call.body(_Move), call.user
    request = MoveRequest(
        path=from_home(body.source, user),
        to=from_home(body.destination, user),
        replace=True,
        user=as_root_for(user),
    )
    return json_reply({"entry": describe(await files.move(call.caller, call.name, request))})


@router.add("POST", "/filesystem.Filesystem/Remove", Style.UNARY)
async def remove_file(call: Call) -> Response:
    """Remove a file or a tree. As on E2B, a path that does not exist is no error."""
    path = from_home(_PATH.validate_python((await call.body(Place)).path), call.user)
    try:
        await files.delete(call.caller, call.name, path, as_root_for(call.user), recursive=True)
    except NotFoundError as error:
        if error.code != "file_not_found":
            raise
    return json_reply({})


@router.add("POST", "/filesystem.Filesystem/ListDir", Style.UNARY)
async def list_directory(call: Call) -> Response:
    body, user = await call.body(_List), call.user
    entries: list[dict[str, Any]] = []
    pending: list[tuple[str, int, str | None]] = [(from_home(body.path, user), 1, None)]
    characters = 0
    while pending:
        folder, depth, cursor = pending.pop()
        try:
            page = await files.list_directory(call.caller, call.name, folder, cursor, PAGE, as_root_for(user))
        except SandboxdError as error:
            if depth > 1 and error.errno:  # a subdirectory that has just gone
                continue
            raise
        entries += map(describe, page.items)
        characters += len(page.model_dump_json())
        if len(entries) > MAX_LISTED or characters > MAX_LISTED_BYTES:
            limits = f"{MAX_LISTED:,} entries and {MAX_LISTED_BYTES >> 20} MiB"
            raise TooLargeError("too_many_entries", f"A list may have {limits}. Lower `depth`.")
        if page.next_cursor and page.items:
            pending.append((folder, depth, page.next_cursor))
        if depth < body.depth:
            pending += [(info.path, depth + 1, None) for info in page.items if info.type == "directory"]
    return json_reply({"entries": sorted(entries, key=lambda entry: entry["path"].replace("/", "\0"))})


def describe(info: FileInfo) -> dict[str, Any]:
    """Describe an entry. For a symbolic link, E2B's `type` is that of its target."""
    kind = (info.target_type or "symlink") if info.type == "symlink" else info.type
    mode = int(info.mode, 8)
    return {
        "name": info.name,
        "path": info.path,
        "type": f"FILE_TYPE_{kind.upper() if kind in ('directory', 'symlink') else 'FILE'}",
        "isSymlink": info.type == "symlink",
        "symlinkTarget": info.target,
        "size": str(info.size),
        "mode": mode & 0o777,
        "permissions": stat.filemode(TYPE_BITS.get(info.type, stat.S_IFREG) | mode),
        "owner": info.owner or str(info.uid),
        "group": info.group or str(info.gid),
        "modifiedTime": info.modified_at,
        "metadata": info.metadata,
    }


def _for_any_page(response: Response, query: _Transfer) -> Response:
    """Signed URLs are meant for browsers, so pages of any origin may read their replies."""
    if query.signature:
        response.headers["access-control-allow-origin"] = "*"
    return response
