"""The routes."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from sandboxd import AsyncClient, InvalidRequestError

from ..agent import Agent
from .bodies import ChatRequest, UndoRequest
from .memory import read_memory
from .problems import ProblemRoute
from .responses import event_stream_response, json_response, read_body
from .service import ChatService
from .visitors import Scope, Visitor

MAX_LISTED_CHANGES = 100


def chat_router(
    agent: Agent[Any, Any, Any],
    visitor: Callable[..., Visitor | Awaitable[Visitor]],
    *,
    client: AsyncClient | None = None,
) -> APIRouter:
    """For `app.include_router`. `visitor` is a FastAPI dependency, and is asked on every route."""

    async def visitor_scope(current: Annotated[Visitor, Depends(visitor)]) -> Scope:
        if not isinstance(current, Visitor):  # None would be the operator
            raise TypeError(f"The dependency must return a Visitor, not a {type(current).__name__}.")
        return Scope(current)

    return routes(ChatService(agent, client or AsyncClient()), visitor_scope)


def routes(chats: ChatService, find_scope: Callable[..., Awaitable[Scope]]) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["chat"], route_class=ProblemRoute, lifespan=chats.runs.lifespan)
    scope_dependency = Depends(find_scope)

    @router.post("/chat")
    async def send_message(request: Request, scope: Scope = scope_dependency) -> Response:
        """Starts a turn, or goes on with the last. The run does not end when the client leaves."""
        body = ChatRequest.model_validate_json(await read_body(request))
        run = await chats.send(scope, body.id, body.sandbox, body.prompt(), body.approvals())
        return event_stream_response(run, whole_turn=False)

    @router.get("/chat/{id}/stream")
    async def follow_run(id: str, scope: Scope = scope_dependency) -> Response:
        """The turn in progress from its start, or 204."""
        run = await chats.follow(scope, id)
        return event_stream_response(run, whole_turn=True) if run else Response(status_code=204)

    @router.post("/chat/{id}/stop", status_code=204)
    async def stop_run(id: str, scope: Scope = scope_dependency) -> None:
        """Returns once its commands are killed."""
        await chats.stop(scope, id)

    @router.post("/chat/{id}/undo")
    async def undo_turn(id: str, request: Request, scope: Scope = scope_dependency) -> Response:
        body = UndoRequest.model_validate_json(await read_body(request))
        undone = await chats.undo(scope, id, force=body.force, dry_run=body.dry_run)
        changes = [
            {"path": change.path, "change": change.change} for change in undone.changes[:MAX_LISTED_CHANGES]
        ]
        return json_response(
            {
                "prompt": undone.prompt,
                "changes": changes,
                "changeCount": len(undone.changes),
                "replacedSnapshot": undone.replaced_snapshot,
                "warning": undone.warning,
            }
        )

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
        if not (name := scope.sandbox(sandbox)):
            raise InvalidRequestError("invalid_request", "Name the `sandbox`.")
        return json_response({"text": await read_memory(chats.client, name)})

    return router
