"""E2B's snapshots, which are our labelled snapshots. The label is the snapshot's name."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, Field, TypeAdapter
from starlette.responses import Response

from ....errors import NotFoundError
from ....models import SnapshotInfo, SnapshotLabel, SnapshotRequest, Text
from ....service import sandboxes, snapshots
from ...middleware.permissions import Rule
from ...translation.calls import Body, json_reply
from ..calls import Call, Style, new_router, no_content

UNNAMED = "e2b"  # the label of a snapshot that has no name

router = new_router()
_REFERENCE = TypeAdapter(SnapshotLabel)


def _files_only(memory: bool) -> bool:
    if memory:
        raise ValueError('sandboxd saves only files. Leave out `mode`, or give "filesystem"')
    return memory


class _NewSnapshot(Body):
    name: SnapshotLabel = UNNAMED
    memory: Annotated[bool, AfterValidator(_files_only)] = False


class _Search(Body):
    sandbox_id: Text | None = Field(None, alias="sandboxID")
    name: SnapshotLabel | None = None
    next_token: Text | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


@router.add("POST", "/sandboxes/{sandbox}/snapshots", Style.API, Rule.CHANGES)
async def create_snapshot(call: Call) -> Response:
    body = await call.body(_NewSnapshot)
    return json_reply(
        _describe(await snapshots.take(call.caller, call.name, SnapshotRequest(label=body.name))), 201
    )


@router.add("GET", "/snapshots", Style.API, Rule.FILTERS)
async def list_snapshots(call: Call) -> Response:
    query, caller = call.query(_Search), call.caller
    name = await sandboxes.name_of(caller, query.sandbox_id) if query.sandbox_id else None
    if query.name and (found := await _by_id(call, query.name)):
        return json_reply([_describe(found)] if name in (None, found.sandbox) else [])
    page = await snapshots.search(
        caller, name, None, query.name, query.next_token, query.limit, labelled=True
    )
    return json_reply([_describe(info) for info in page.items], next_token=page.next_cursor)


@router.add("DELETE", "/templates/{reference:path}", Style.API, Rule.CHANGES)
async def delete_snapshot(call: Call) -> Response:
    reference = _REFERENCE.validate_python(call.values["reference"])
    if not (found := await find_snapshot(call, reference)):
        raise NotFoundError("snapshot_not_found", f"There is no snapshot {reference!r}.")
    await snapshots.delete(call.caller, found.id, even_head=True)
    return no_content()


async def find_snapshot(call: Call, reference: str) -> SnapshotInfo | None:
    """Find a labelled snapshot by its id, or the newest with this name."""
    if (found := await _by_id(call, reference)) or reference == UNNAMED:
        return found
    return next(iter((await snapshots.find_by_label(call.caller, reference)).items), None)


async def _by_id(call: Call, reference: str) -> SnapshotInfo | None:
    with suppress(NotFoundError):
        found = await snapshots.get(call.caller, reference)
        return found if found.label else None
    return None


def _describe(info: SnapshotInfo) -> dict[str, Any]:
    return {"snapshotID": info.id, "names": [] if info.label == UNNAMED else [info.label]}
