"""The interactive terminal: a call that gives a URL and a key, and a WebSocket that runs one program."""

import asyncio
import uuid
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from ....errors import InvalidRequestError
from ....models import TerminalRequest, TerminalSize
from ....names import VERCEL_PREFIX
from ....service import terminals
from ... import terminal_socket
from ...middleware.permissions import WEBSOCKET
from ...problems import EXPECTED_ERRORS
from ...translation.calls import json_reply
from ...translation.server import as_known
from ..calls import SESSION, Call, Target, new_router

START_SECONDS = 30

router = new_router()


class _Start(TerminalSize):
    type: Literal["start"]
    command: str
    args: list[str] = []
    env: list[str] = []
    cwd: str | None = None


@router.add("POST", f"{SESSION}/interactive", Target.OPEN_SESSION)
async def open_interactive(call: Call) -> Response:
    request, session_id = call.request, call.view.session.id
    is_secure = "https" in (request.headers.get("x-forwarded-proto"), request.url.scheme)
    path = f"{VERCEL_PREFIX}/v2{SESSION.format(session=session_id)}/terminal"
    url = request.url.replace(scheme="wss" if is_secure else "ws", path=path, query="")
    key = call.keys.issue(call.caller.grant.id, call.view.sandbox.id, ("terminal", session_id))
    return json_reply({"url": str(url), "token": key})


@router.add(WEBSOCKET, f"{SESSION}/terminal", Target.OPEN_SESSION)
async def run_terminal(call: Call) -> ASGIApp:
    """Run the program that the first message names. It ends with the connection."""
    terminal_id = f"vercel-{uuid.uuid4().hex[:12]}"

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        await socket.accept()
        try:
            await terminals.start(call.caller, call.name, terminal_id, await _read_start(socket))
            await terminal_socket.attach(socket, call.caller, call.name, terminal_id, 0, "code")
        except (*EXPECTED_ERRORS, ValidationError) as error:
            with suppress(WebSocketDisconnect, RuntimeError):  # the client may have left
                await socket.send_bytes(f"sandboxd: {as_known(error).detail}\r\n".encode(errors="replace"))
                await socket.close()
        finally:
            with suppress(*EXPECTED_ERRORS):
                await terminals.close(call.caller, call.name, terminal_id)

    return serve


async def _read_start(socket: WebSocket) -> TerminalRequest:
    text = None
    with suppress(TimeoutError):
        text = (await asyncio.wait_for(socket.receive(), START_SECONDS)).get("text")
    if text is None:
        raise InvalidRequestError("invalid_request", "The first message must be `start`, as JSON text.")
    start = _Start.model_validate_json(text)
    env = {key: value for key, _, value in (entry.partition("=") for entry in start.env)}
    argv = [start.command, *start.args]
    return TerminalRequest(argv=argv, cwd=start.cwd, env=env, cols=start.cols, rows=start.rows)
