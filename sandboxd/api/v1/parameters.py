"""Parameters that several routers share."""

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import AfterValidator
from starlette.requests import HTTPConnection

from ...lifecycle import Context
from ...models import Grant, Text, check_name
from ...service import callers


def context(request: HTTPConnection) -> Context:
    ctx: Context = request.app.state.ctx
    return ctx


async def _context(request: Request) -> Context:
    return context(request)  # FastAPI would send a plain function to a thread


def grant_of(request: HTTPConnection) -> Grant:
    grant: Grant = request.scope["state"]["grant"]
    return grant


def wakes(request: HTTPConnection, wake: bool) -> bool:
    """For a reading token, `wake` is always false."""
    return wake and not grant_of(request).read_only


async def note_caller(request: HTTPConnection, name: str) -> None:
    caller = request.headers.get("sandboxd-caller", "")
    await callers.note(context(request), name, caller and check_name(caller, "caller's name"))


Ctx = Annotated[Context, Depends(_context)]
SandboxName = Annotated[str, AfterValidator(lambda name: check_name(name))]
Cursor = Annotated[Text | None, Query(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**63, description="The byte to start from.")]
Wake = Annotated[
    bool, Query(description="If false, this is no use of the sandbox, and a stopped one's head is read.")
]

TAR = "application/x-tar"
BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
