"""Routes for running Python code in a kernel, and for the contexts that name kernels."""

from fastapi import APIRouter, Request, Response

from ...models import (
    CodeDisplay,
    CodeEnd,
    CodeOutput,
    CodeRequest,
    CodeResult,
    CodeStart,
    ContextInfo,
    ContextRequest,
    Name,
    Page,
)
from ...service import code
from ..middleware.permissions import uses
from ..schema import streams
from ..streaming import accepts_ndjson, ndjson, while_connected
from .parameters import ApiCaller, SandboxName
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/code", tags=["code"], route_class=StrictRoute)


@router.post("", response_model=CodeResult, responses=streams(CodeStart, CodeOutput, CodeDisplay, CodeEnd))
@uses
async def run_code(caller: ApiCaller, name: SandboxName, body: CodeRequest, request: Request) -> Response:
    """Run Python code. The status is 200 even if it raises. `Accept: application/x-ndjson` streams it.

    Disconnecting interrupts the cell.
    """
    if accepts_ndjson(request):
        return ndjson(code.stream(caller, name, body))
    async with while_connected(request):
        result = await code.run(caller, name, body)
    return Response(result.model_dump_json(), media_type="application/json")


@router.get("/contexts")
@uses
async def list_contexts(caller: ApiCaller, name: SandboxName) -> Page[ContextInfo]:
    """List the contexts in order of name."""
    return await code.list_contexts(caller, name)


@router.put("/contexts/{id}")
@uses
async def open_context(
    caller: ApiCaller, name: SandboxName, id: Name, body: ContextRequest | None = None
) -> ContextInfo:
    """Create a context and start its kernel. A context that exists stays as it is."""
    return await code.open_context(caller, name, id, body or ContextRequest())


@router.post("/contexts/{id}/restart")
@uses
async def restart_context(caller: ApiCaller, name: SandboxName, id: Name) -> ContextInfo:
    """Give a context a new kernel, without the old one's variables. This ends a cell that is running."""
    return await code.restart_context(caller, name, id)


@router.delete("/contexts/{id}", status_code=204)
@uses
async def delete_context(caller: ApiCaller, name: SandboxName, id: Name) -> None:
    """Delete a context, and kill its kernel with everything that it started."""
    await code.delete_context(caller, name, id)
