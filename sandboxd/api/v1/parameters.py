"""Parameters that several routers share."""

from typing import Annotated

from fastapi import Depends, Query
from pydantic import AfterValidator
from starlette.requests import HTTPConnection

from ...models import Text, check_name
from ...service import Caller


async def caller_of(request: HTTPConnection) -> Caller:
    """Return the caller that `AuthMiddleware` identified. It is async, or FastAPI would use a thread."""
    caller: Caller = request.scope["state"]["caller"]
    return caller


ApiCaller = Annotated[Caller, Depends(caller_of)]
SandboxName = Annotated[str, AfterValidator(lambda name: check_name(name))]
Cursor = Annotated[Text | None, Query(description="The `next_cursor` of the previous page.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=2**63, description="The byte to start from.")]
WAKE = "If false, do not start the sandbox or reset its idle timer. If it is stopped, read its last snapshot."
Wake = Annotated[bool, Query(description=WAKE)]

TAR = "application/x-tar"
BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
