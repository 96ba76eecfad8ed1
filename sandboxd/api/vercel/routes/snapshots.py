"""Snapshots. Those that an SDK asks for are labelled, so that they outlive their sandbox."""

from contextlib import suppress

from starlette.responses import Response

from ....errors import NotFoundError
from ....models import Name, SnapshotInfo, SnapshotRequest
from ....service import sessions, snapshots
from ...middleware.permissions import Rule
from ...translation.calls import Body, json_reply
from ..calls import SESSION, Call, PageQuery, Target, new_router
from ..replies import Json, describe_session, describe_snapshot, page_reply
from ..settings import Expiration, snapshot_expiration
from .sessions import read_again

LABEL = "vercel"
MAX_ORPHANS = 1000

router = new_router()


class _NewSnapshot(Body):
    expiration: Expiration | None = None


class _Search(PageQuery):
    name: Name | None = None


@router.add("POST", f"{SESSION}/snapshot", Target.OPEN_SESSION, Rule.CHANGES)
async def create_snapshot(call: Call) -> Response:
    expiration = (await call.body(_NewSnapshot)).expiration
    seconds = (snapshot_expiration(call.view.sandbox) if expiration is None else expiration) / 1000
    request = SnapshotRequest(label=LABEL, expires_after=seconds or None)
    snapshot = describe_snapshot(
        await snapshots.take(call.caller, call.name, request, and_stop=True), call.view.session.id
    )
    return json_reply({"snapshot": snapshot, "session": describe_session(await read_again(call))}, 201)


@router.add("GET", "/sandboxes/snapshots", Target.NO_SESSION, Rule.FILTERS)
async def list_snapshots(call: Call) -> Response:
    query = call.query(_Search)
    page = await snapshots.search(
        call.caller, query.name, None, None, query.cursor, query.limit, ascending=query.sort_order == "asc"
    )
    return page_reply("snapshots", await _describe(call, page.items), page.next_cursor)


@router.add("GET", "/sandboxes/snapshots/{snapshot}", Target.NO_SESSION, Rule.READS)
async def read_snapshot(call: Call) -> Response:
    [snapshot] = await _describe(call, [await snapshots.get(call.caller, call.values["snapshot"])])
    return json_reply({"snapshot": snapshot})


@router.add("DELETE", "/sandboxes/snapshots/{snapshot}", Target.NO_SESSION, Rule.CHANGES)
async def delete_snapshot(call: Call) -> Response:
    [snapshot] = await _describe(call, [await snapshots.get(call.caller, call.values["snapshot"])])
    await snapshots.delete(call.caller, snapshot["id"], even_head=True)
    return json_reply({"snapshot": snapshot | {"status": "deleted"}})


async def find_orphans(call: Call) -> list[str]:
    """List the sandbox's snapshots that this API labelled, and from which no other sandbox was made."""
    orphans = []
    for info in (await snapshots.list_of_sandbox(call.caller, call.name, LABEL, None, MAX_ORPHANS)).items:
        children = await snapshots.search(call.caller, None, info.id, None, None, MAX_ORPHANS)
        if all(child.sandbox_id == info.sandbox_id for child in children.items):
            orphans.append(info.id)
    return orphans


async def delete_orphans(call: Call, ids: list[str]) -> None:
    for snapshot_id in ids:
        with suppress(NotFoundError):
            await snapshots.delete(call.caller, snapshot_id)


async def _describe(call: Call, items: list[SnapshotInfo]) -> list[Json]:
    sources = await sessions.sources_of(call.caller, items)
    return [describe_snapshot(info, sources.get(info.id)) for info in items]
