"""Creating, finding, resuming, changing, forking and deleting sandboxes."""

import re
from contextlib import suppress
from typing import Any, Literal

from starlette.responses import Response

from ....errors import ConflictError, InvalidRequestError
from ....models import Changes, DeadlineRequest, ForkRequest, SandboxInfo, Settings, Text
from ....service import forks, network, restores, sandboxes, sessions, snapshots
from ....service.sessions import SessionView
from ....service.settings import edit, set_deadline_length
from ...middleware.permissions import Rule
from ...problems import EXPECTED_ERRORS
from ...translation.options import NEVER_IDLE, first_template, new_name, replace_policy, to_labels
from ..calls import Call, PageQuery, Query, Target, new_router
from ..replies import describe_sandbox, page_reply, sandbox_reply
from ..settings import DEFAULT_TIMEOUT, Fork, NewSandbox, Update, is_persistent
from ..sources import Download, SnapshotSource
from .snapshots import delete_orphans, find_orphans

TEMPLATE = "vercel"
VERCELS_IMAGES = ("vercel/sandbox/", "vcr.vercel.com/vercel/sandbox/")
ORDERS: dict[str, sandboxes.Order] = {
    "createdAt": "created",
    "name": "name",
    "statusUpdatedAt": "last_used",
    "currentSnapshotId": "snapshot",
}

router = new_router()


class _Search(PageQuery):
    sort_by: Literal["createdAt", "name", "statusUpdatedAt", "currentSnapshotId"] = "createdAt"
    name_prefix: Text | None = None
    tags: Text = ""


class _Get(Query):
    resume: bool = False


class _Delete(Query):
    delete_orphan_snapshots: bool = False


@router.add("POST", "/sandboxes", Target.NO_SESSION, Rule.CHANGES)
async def create_sandbox(call: Call) -> Response:
    body, caller = await call.body(NewSandbox), call.caller
    name = caller.audit_sandbox = body.name or new_name(call, "vercel")
    caller.authorize_use(name)
    lasting = NEVER_IDLE | body.changes(None)
    first = body.source.added_to(lasting) if isinstance(body.source, Download) else lasting
    Settings.model_validate(first)  # before a build is waited for
    settings = Settings.model_validate(first | await _find_base(call, body))
    await sandboxes.get_or_create(caller, name, settings, start=True, only_new=True, extras=body.extras())
    if any(first.get(key) != lasting.get(key) for key in ("network", "secrets")):
        await _end_download(call, name, lasting)
    return sandbox_reply(await sessions.get_latest(caller, name))


@router.add("GET", "/sandboxes", Target.NO_SESSION, Rule.FILTERS)
async def list_sandboxes(call: Call) -> Response:
    query = call.query(_Search)
    tags = [tag.partition(":") for tag in call.request.query_params.getlist("tags") if query.tags]
    labels = to_labels({key: value for key, _, value in tags})
    wanted = sandboxes.Filter(prefix=query.name_prefix, labels=list(labels.items()))
    order, ascending = ORDERS[query.sort_by], query.sort_order == "asc"
    page = await sandboxes.search(
        call.caller, wanted, query.cursor, query.limit, order=order, ascending=ascending
    )
    views = await sessions.latest_of(call.caller, page.items)
    return page_reply("sandboxes", [describe_sandbox(view) for view in views], page.next_cursor)


@router.add("GET", "/sandboxes/{sandbox}", Target.NO_SESSION, Rule.READS)
async def read_sandbox(call: Call) -> Response:
    before = await sessions.get_latest(call.caller, call.name)
    if not call.query(_Get).resume:
        return sandbox_reply(before, resumed=False)
    call.caller.refuse_read_only()
    _check_resumable(before)
    await sandboxes.wake_sandbox(call.caller, call.name)
    view = await sessions.get_latest(call.caller, call.name)
    return sandbox_reply(view, resumed=view.session.id != before.session.id)


@router.add("PATCH", "/sandboxes/{sandbox}", Target.NO_SESSION, Rule.CHANGES)
async def update_sandbox(call: Call) -> Response:
    body, caller, name = await call.body(Update), call.caller, call.name
    snapshot = await snapshots.get(caller, body.current_snapshot_id) if body.current_snapshot_id else None
    await edit(caller, name, lambda info: Changes.model_validate(body.changes(info)))
    if body.ports is not None:
        await network.set_public_ports(caller, name, body.ports)
    if body.timeout:
        await set_deadline_length(caller, name, DeadlineRequest(seconds=body.timeout / 1000, action="stop"))
    if snapshot:
        await restores.roll_back(caller, name, snapshot.id)
    return sandbox_reply(await sessions.get_latest(caller, name))


@router.add("POST", "/sandboxes/{sandbox}/fork", Target.NO_SESSION, Rule.CHANGES)
async def fork_sandbox(call: Call) -> Response:
    body, original = await call.body(Fork), await sessions.get_latest(call.caller, call.name)
    info, name = original.sandbox, body.name or new_name(call, "vercel")
    request = ForkRequest.model_validate(
        NEVER_IDLE | {"name": name, "secrets": info.secrets} | body.changes(info)
    )
    seconds = info.deadline.seconds if info.deadline else DEFAULT_TIMEOUT
    extras = body.extras(seconds, [preview.port for preview in original.public_ports])
    await forks.fork(call.caller, call.name, request, extras, start=True)
    return sandbox_reply(await sessions.get_latest(call.caller, name))


@router.add("DELETE", "/sandboxes/{sandbox}", Target.NO_SESSION, Rule.CHANGES)
async def delete_sandbox(call: Call) -> Response:
    view, query = await sessions.get_latest(call.caller, call.name), call.query(_Delete)
    orphans = await find_orphans(call) if query.delete_orphan_snapshots else []
    await sandboxes.delete_sandbox(call.caller, call.name, purge=False)
    await delete_orphans(call, orphans)
    return sandbox_reply(view.ended())


async def _find_base(call: Call, body: NewSandbox) -> dict[str, Any]:
    """Return the setting that names the sandbox's first files. Vercel's own images are our template."""
    image = None if (body.image or "").startswith(VERCELS_IMAGES) else body.image
    if body.runtime and (image or isinstance(body.source, SnapshotSource)):
        raise InvalidRequestError(
            "invalid_request", "Leave out `runtime`. An image or a snapshot has its own."
        )
    if isinstance(body.source, SnapshotSource):
        snapshot = await snapshots.get(call.caller, body.source.snapshot_id)
        return {"from_snapshot": snapshot.id, "image": image}
    if image:
        return {"image": image}
    names = [body.runtime] if body.runtime else []
    is_vercels = not body.runtime or re.fullmatch(r"node\d+|python3\.\d+", body.runtime)
    return {"template": await first_template(call, [*names, TEMPLATE] if is_vercels else names)}


async def _end_download(call: Call, name: str, lasting: dict[str, Any]) -> None:
    """Take away the host and the login that only the download needed, or else delete the new sandbox."""

    def restore(info: SandboxInfo) -> Changes:
        network = lasting.get("network") or info.network.model_dump()
        return Changes.model_validate(replace_policy(info, network, lasting.get("secrets", {})))

    try:
        await edit(call.caller, name, restore)
    except EXPECTED_ERRORS:
        with suppress(*EXPECTED_ERRORS):
            await sandboxes.delete_sandbox(call.caller, name, purge=True)
        raise


def _check_resumable(view: SessionView) -> None:
    """Refuse a sandbox without persistence whose session ended as planned, and that got no snapshot since.

    Get-or-create then deletes the sandbox, so no failure may ever lead here.
    """
    info, session = view.sandbox, view.session
    is_saved_since = info.saved_at and session.ended_at and info.saved_at > session.ended_at
    if not is_persistent(info) and session.end_reason in ("stopped", "deadline") and not is_saved_since:
        raise ConflictError("not_resumable", f"{info.name!r} is not persistent, and its session has ended.")
