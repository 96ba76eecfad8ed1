"""The chat's HTTP routes. They parse the request, call `ChatService`, and render the response."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from sandboxd import AsyncClient
from sandboxd.web import Page

from ..agent import Agent
from . import highlight
from .bodies import ChatRequest, HighlightRequest, RenameRequest, SteerRequest, UndoRequest, read_body
from .responses import ProblemRoute, event_stream_response, file_response, json_response
from .service import ChatService
from .visitors import Scope, Visitor

MAX_LISTED_CHANGES = 100
STATIC = Path(__file__).with_name("static")


def chat_router(
    agent: Agent[Any, Any, Any],
    visitor: Callable[..., Visitor | Awaitable[Visitor]],
    *,
    client: AsyncClient | None = None,
    page: bool = False,
) -> APIRouter:
    """Return a router for `app.include_router`. `visitor` is a FastAPI dependency that every route calls.

    With `page`, the router also serves the chat page, at its own root.
    """

    async def visitor_scope(current: Annotated[Visitor, Depends(visitor)]) -> Scope:
        if not isinstance(current, Visitor):  # None would give the operator's scope
            raise TypeError(f"The dependency must return a Visitor, not a {type(current).__name__}.")
        return Scope(current)

    api = routes(ChatService(agent, client or AsyncClient()), visitor_scope)
    if not page:
        return api
    router, files = APIRouter(route_class=ProblemRoute), Page(STATIC, has_frames=True)
    for path, endpoint in (("/", files.index), ("/static/{name}", files.static)):
        router.add_api_route(path, endpoint, dependencies=[Depends(visitor_scope)], include_in_schema=False)
    router.include_router(api)
    return router


def routes(chats: ChatService, find_scope: Callable[..., Awaitable[Scope]]) -> APIRouter:
    """Build the router. `find_scope` is the dependency that authenticates a request."""
    router = APIRouter(prefix="/api", tags=["chat"], route_class=ProblemRoute, lifespan=chats.runs.lifespan)
    scope_dependency = Depends(find_scope)

    @router.post("/chat")
    async def send_message(request: Request, scope: Scope = scope_dependency) -> Response:
        """Start a turn, or continue the last turn. The run does not end when the client disconnects."""
        body = ChatRequest.model_validate_json(await read_body(request))
        run = await chats.send(
            scope,
            body.id,
            body.sandbox,
            body.prompt(),
            body.approvals(),
            attachments=body.attachments(),
            past_limit=body.asks_to_go_on(),
        )
        return event_stream_response(run, whole_turn=False)

    @router.get("/chat/{id}/stream")
    async def follow_run(id: str, scope: Scope = scope_dependency) -> Response:
        """Stream the turn in progress from its start. Answers 204 if there is none."""
        run = await chats.follow(scope, id)
        return event_stream_response(run, whole_turn=True) if run else Response(status_code=204)

    @router.post("/chat/{id}/stop", status_code=204)
    async def stop_run(id: str, scope: Scope = scope_dependency) -> None:
        """Stop the run in progress. Returns once its commands are killed."""
        await chats.stop(scope, id)

    @router.post("/chat/{id}/steer", status_code=204)
    async def steer_turn(id: str, request: Request, scope: Scope = scope_dependency) -> None:
        """Send a message to the turn in progress. The model gets it with its next request."""
        await chats.steer(scope, id, SteerRequest.model_validate_json(await read_body(request)).text)

    @router.get("/chat/{id}/turns/{turn}/file")
    async def download_file(id: str, turn: int, name: str, scope: Scope = scope_dependency) -> Response:
        """Download a file that a turn's answer names, as it was at the end of that turn."""
        files = await chats.files(scope, id, turn)
        return await file_response(name, await files.read(chats.client, name))

    @router.get("/chat/{id}/turns/{turn}/changes")
    async def list_changes(id: str, turn: int, scope: Scope = scope_dependency) -> Response:
        changes, more = await (await chats.files(scope, id, turn)).changes(chats.client)
        items = [{"path": change.path, "change": change.change} for change in changes]
        return json_response({"items": items, "more": more})

    @router.get("/chat/{id}/turns/{turn}/diff")
    async def show_diff(id: str, turn: int, path: str, scope: Scope = scope_dependency) -> Response:
        return json_response({"patch": await (await chats.files(scope, id, turn)).patch(chats.client, path)})

    @router.post("/chat/{id}/undo")
    async def undo_turn(id: str, request: Request, scope: Scope = scope_dependency) -> Response:
        body = UndoRequest.model_validate_json(await read_body(request))
        undone = await chats.undo(scope, id, force=body.force, dry_run=body.dry_run)
        listed = undone.changes[:MAX_LISTED_CHANGES]
        result = {
            "prompt": undone.prompt,
            "changes": [{"path": change.path, "change": change.change} for change in listed],
            "changeCount": len(undone.changes),
            "replacedSnapshot": undone.replaced_snapshot,
            "warning": undone.warning,
        }
        return json_response(result)

    @router.get("/chat")
    async def list_conversations(
        sandbox: str | None = None, search: str = "", scope: Scope = scope_dependency
    ) -> Response:
        return json_response({"items": await chats.list(scope, sandbox, search)})

    @router.get("/chat/{id}")
    async def read_conversation(id: str, scope: Scope = scope_dependency) -> Response:
        return json_response(await chats.read(scope, id))

    @router.patch("/chat/{id}", status_code=204)
    async def rename_conversation(id: str, request: Request, scope: Scope = scope_dependency) -> None:
        await chats.rename(scope, id, RenameRequest.model_validate_json(await read_body(request)).title)

    @router.delete("/chat/{id}", status_code=204)
    async def delete_conversation(id: str, scope: Scope = scope_dependency) -> None:
        await chats.delete(scope, id)

    @router.get("/memory")
    async def show_memory(sandbox: str | None = None, scope: Scope = scope_dependency) -> Response:
        return json_response({"text": await chats.read_memory(scope, sandbox)})

    @router.get("/visitor")
    async def show_visitor(scope: Scope = scope_dependency) -> Response:
        """Name the visitor's sandbox. It is null for the operator, who may choose any."""
        return json_response({"sandbox": scope.sandbox(None)})

    @router.post("/highlight", dependencies=[scope_dependency])
    async def highlight_code(request: Request) -> Response:
        body = HighlightRequest.model_validate_json(await read_body(request))
        return json_response({"tokens": await asyncio.to_thread(highlight.tokens, body.code, body.language)})

    return router
