"""The routes."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from sandboxd import AsyncClient, InvalidRequestError

from ..agent import Agent
from .bodies import ChatRequest, UndoRequest
from .memory import read_memory
from .problems import ExplainingRoute
from .responses import as_events, as_json, read_body
from .service import Chats
from .visitors import Reach, Visitor

LISTED_CHANGES = 100


def chat_router(
    agent: Agent[Any, Any, Any],
    visitor: Callable[..., Visitor | Awaitable[Visitor]],
    *,
    client: AsyncClient | None = None,
) -> APIRouter:
    """For `app.include_router`. `visitor` is a FastAPI dependency, and is asked on every route."""

    async def reach(who: Annotated[Visitor, Depends(visitor)]) -> Reach:
        if not isinstance(who, Visitor):  # None would be the operator
            raise TypeError(f"The dependency must return a Visitor, not a {type(who).__name__}.")
        return Reach(who)

    return routes(Chats(agent, client or AsyncClient()), reach)


def routes(chats: Chats, find_reach: Callable[..., Awaitable[Reach]]) -> APIRouter:
    router = APIRouter(
        prefix="/api", tags=["chat"], route_class=ExplainingRoute, lifespan=chats.runs.lifespan
    )
    within = Depends(find_reach)

    @router.post("/chat")
    async def send_message(request: Request, reach: Reach = within) -> Response:
        """Starts a turn, or goes on with the last. The run does not end when the client leaves."""
        body = ChatRequest.model_validate_json(await read_body(request))
        run = await chats.send(reach, body.id, body.sandbox, body.prompt(), body.approvals())
        return as_events(run, whole_turn=False)

    @router.get("/chat/{id}/stream")
    async def follow_run(id: str, reach: Reach = within) -> Response:
        """The turn in progress from its start, or 204."""
        run = await chats.follow(reach, id)
        return as_events(run, whole_turn=True) if run else Response(status_code=204)

    @router.post("/chat/{id}/stop", status_code=204)
    async def stop_run(id: str, reach: Reach = within) -> None:
        """Returns once its commands are killed."""
        await chats.stop(reach, id)

    @router.post("/chat/{id}/undo")
    async def undo_turn(id: str, request: Request, reach: Reach = within) -> Response:
        body = UndoRequest.model_validate_json(await read_body(request))
        undone = await chats.undo(reach, id, force=body.force, dry_run=body.dry_run)
        changes = [{"path": each.path, "change": each.change} for each in undone.changes[:LISTED_CHANGES]]
        return as_json(
            {
                "prompt": undone.prompt,
                "changes": changes,
                "changeCount": len(undone.changes),
                "replacedSnapshot": undone.replaced_snapshot,
                "warning": undone.warning,
            }
        )

    @router.get("/chat")
    async def list_conversations(sandbox: str | None = None, reach: Reach = within) -> Response:
        return as_json({"items": await chats.list(reach, sandbox)})

    @router.get("/chat/{id}")
    async def read_conversation(id: str, reach: Reach = within) -> Response:
        return as_json(await chats.read(reach, id))

    @router.delete("/chat/{id}", status_code=204)
    async def delete_conversation(id: str, reach: Reach = within) -> None:
        await chats.delete(reach, id)

    @router.get("/memory")
    async def show_memory(sandbox: str | None = None, reach: Reach = within) -> Response:
        if not (name := reach.sandbox(sandbox)):
            raise InvalidRequestError("invalid_request", "Name the `sandbox`.")
        return as_json({"text": await read_memory(chats.client, name)})

    return router
