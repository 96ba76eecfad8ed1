"""`sandbox-agent serve`: serves the chat page to anyone who has the daemon's token."""

import socket
from collections.abc import Sequence
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response

from sandboxd import AsyncClient, SandboxdError, UnauthorizedError
from sandboxd.client.discovery import find_token
from sandboxd.web import BrowserAuth, add_pages

from ..agent import Agent
from ..errors import AgentError
from .responses import NotSignedInError, problem
from .router import STATIC, routes
from .service import ChatService
from .visitors import Scope

MAX_SUGGESTIONS = 20


def serve(agent: Agent[Any, Any, Any], host: str, port: int, allowed_hosts: Sequence[str]) -> None:
    agent.conversations._database.check_at_start()
    auth, chats = BrowserAuth("chat", find_token(), allowed_hosts), ChatService(agent, AsyncClient())

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await chats.runs.detach_all()  # first, to end the streams that uvicorn would wait for
            await super().shutdown(sockets)

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}. Set --host or --port."
        raise AgentError(message) from error
    with listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"The chat (this link signs you in once): {auth.link(url)}", flush=True)
        options = uvicorn.Config(_app(chats, auth), log_level="warning", timeout_graceful_shutdown=3)
        Server(options).run([listener])


def _app(chats: ChatService, auth: BrowserAuth) -> FastAPI:
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})

    async def operator(request: Request) -> Scope:
        try:
            auth.check(request)
        except UnauthorizedError as error:
            raise NotSignedInError(error.code, error.detail) from error
        return Scope(None)

    @app.get("/api/sandboxes", dependencies=[Depends(operator)])
    async def suggest(search: str = "") -> dict[str, list[dict[str, str]]]:
        items = []
        async for info in chats.client.sandboxes(search=search):
            items.append({"name": info.name, "state": info.state})
            if len(items) == MAX_SUGGESTIONS:
                break
        return {"items": items}

    @app.exception_handler(SandboxdError)
    async def explain(request: Request, error: SandboxdError) -> Response:
        return problem(error)

    app.include_router(routes(chats, operator))
    add_pages(app, auth, STATIC, has_frames=True)
    return app
