"""Reading and writing files, and making directories. The SDKs do the rest with commands."""

import posixpath

from pydantic import TypeAdapter
from starlette.responses import Response

from ....models import MkdirRequest, Path
from ....service import files
from ...streaming import Streamed
from ...translation.calls import Body, json_reply
from ..calls import SESSION, Call, Target, new_router

router = new_router()
_PATH: TypeAdapter[str] = TypeAdapter(Path)


class _Place(Body):
    path: Path
    cwd: Path | None = None

    def absolute(self, call: Call) -> str:
        return posixpath.join(call.view.cwd, self.cwd or "", self.path)


class _NewDirectory(_Place):
    recursive: bool = True


@router.add("POST", f"{SESSION}/fs/read", Target.OPEN_SESSION)
async def read_file(call: Call) -> Response:
    path = (await call.body(_Place)).absolute(call)
    return Streamed(files.read(call.caller, call.name, path, None), "application/octet-stream")


@router.add("POST", f"{SESSION}/fs/write", Target.OPEN_SESSION)
async def write_files(call: Call) -> Response:
    """Write the files of a gzipped tar archive."""
    folder = posixpath.join(call.view.cwd, _PATH.validate_python(call.request.headers.get("x-cwd") or "."))
    await files.write_archive(call.caller, call.name, folder, call.request.stream(), None, as_writes=True)
    return json_reply({})


@router.add("POST", f"{SESSION}/fs/mkdir", Target.OPEN_SESSION)
async def make_directory(call: Call) -> Response:
    body = await call.body(_NewDirectory)
    path = body.absolute(call)
    if not body.recursive:
        await files.get(call.caller, call.name, posixpath.dirname(path.rstrip("/")) or "/", None, follow=True)
    await files.make_directory(call.caller, call.name, MkdirRequest(path=path))
    return json_reply({})
