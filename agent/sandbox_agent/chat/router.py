"""The chat's HTTP routes. They parse the request, call `ChatService`, and render the response."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from sandboxd import AsyncClient

from ..agent import Agent
from .bodies import ChatRequest, UndoRequest, read_body
from .responses import ProblemRoute, event_stream_response, json_response
from .service import ChatService
from .visitors import Scope, Visitor

MAX_LISTED_CHANGES = 100


def chat_router(
    agent: Agent[Any, Any, Any],
    visitor: Callable[..., Visitor | Awaitable[Visitor]],
    *,
    client: AsyncClient | None = None,
) -> APIRouter:
    """Return a router for `app.include_router`. `visitor` is a FastAPI dependency that every route calls."""

    async def visitor_scope(current: Annotated[Visitor, Depends(visitor)]) -> Scope:
        if not isinstance(current, Visitor):  # None would give the operator's scope
            raise TypeError(f"The dependency must return a Visitor, not a {type(current).__name__}.")
        return Scope(current)

    return routes(ChatService(agent, client or AsyncClient()), visitor_scope)


def routes(chats: ChatService, find_scope: Callable[..., Awaitable[Scope]]) -> APIRouter:
    """Build the router. `find_scope` is the dependency that authenticates a request."""
    router = APIRouter(prefix="/api", tags=["chat"], route_class=ProblemRoute, lifespan=chats.runs.lifespan)
    scope_dependency = Depends(find_scope)

    @router.post("/chat")
    async def send_message(request: Request, scope: Scope = scope_dependency) -> Response:
        """Start a turn, or continue the last turn. The run does not end when the client disconnects."""
        body = ChatRequest.model_validate_json(await read_body(request))
        run = await chats.send(scope, body.id, body.sandbox, body.prompt(), body.approvals())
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
    async def list_conversations(sandbox: str | None = None, scope: Scope = scope_dependency) -> Response:
        return json_response({"items": await chats.list(scope, sandbox)})

    @router.get("/chat/{id}")
    async def read_conversation(id: str, scope: Scope = scope_dependency) -> Response:
        return json_response(await chats.read(scope, id))

    @router.delete("/chat/{id}", status_code=204)
    async def delete_conversation(id: str, scope: Scope = scope_dependency) -> None:
        await chats.delete(scope, id)

    @router.get("/memory")
    async def show_memory(sandbox: str | None = None, scope: Scope = scope_dependency) -> Response:
        return json_response({"text": await chats.read_memory(scope, sandbox)})

    return router
