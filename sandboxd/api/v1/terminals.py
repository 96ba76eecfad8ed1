"""Routes for terminals."""

from fastapi import APIRouter, Response, WebSocket

from ...models import Name, Page, TerminalInfo, TerminalRequest
from ...service import terminals
from .. import terminal_socket
from ..middleware.permissions import reads, uses
from ..problems import EXPECTED_ERRORS, problem_response
from .parameters import ApiCaller, Offset, SandboxName
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/terminals", tags=["terminals"], route_class=StrictRoute)


@router.get("")
@reads
async def list_terminals(caller: ApiCaller, name: SandboxName) -> Page[TerminalInfo]:
    """List the terminals. Does not wake the sandbox."""
    return await terminals.list_all(caller, name)


@router.put("/{id}", responses={201: {"model": TerminalInfo, "description": "Started"}})
@uses
async def open_terminal(
    caller: ApiCaller, name: SandboxName, id: Name, response: Response, body: TerminalRequest | None = None
) -> TerminalInfo:
    """Start a terminal, unless it is running. To use it, open a WebSocket at this path + `/attach`."""
    info = await terminals.start(caller, name, id, body or TerminalRequest())
    response.status_code = 201 if info.created else 200
    return info


@router.delete("/{id}", status_code=204)
@uses
async def close_terminal(caller: ApiCaller, name: SandboxName, id: Name) -> None:
    """Close a terminal, and hang up on every process that it started."""
    await terminals.close(caller, name, id)


@router.websocket("/{id}/attach")
@uses
async def attach_terminal(
    caller: ApiCaller, socket: WebSocket, name: SandboxName, id: Name, offset: Offset = 0
) -> None:
    try:
        await terminal_socket.attach(socket, caller, name, id, offset, "exit_code")
    except EXPECTED_ERRORS as error:
        await socket.send_denial_response(problem_response(error))
