"""Watching directories. The async SDK streams the changes, and the sync SDK polls for them."""

from contextlib import aclosing, suppress
from typing import Annotated, Any

from pydantic import StringConstraints
from starlette.responses import Response

from ....errors import InvalidRequestError, NotFoundError, PermissionDeniedError
from ....models import FileChange
from ....service import files, watches
from ...translation.calls import Body, json_reply
from ..calls import Call, Style, as_root_for, from_home, new_router
from ..rpc import Messages, StreamReply, read_message
from .files import Place, describe

WITH_ENTRIES = "-entries"  # ends the id of a watcher whose events describe their entries

router = new_router()


class _Watch(Place):
    recursive: bool = False
    include_entry: bool = False
    allow_network_mounts: bool = False  # a sandbox has none


class _Watcher(Body):
    watcher_id: Annotated[str, StringConstraints(pattern=r"^[\w-]{1,100}$")]


@router.add("POST", "/filesystem.Filesystem/WatchDir", Style.STREAM)
async def watch_directory(call: Call) -> Response:
    body, user = await read_message(call, _Watch), call.user

    async def messages() -> Messages:
        path = from_home(body.path, user)
        async with aclosing(
            watches.follow(call.caller, call.name, path, as_root_for(user), recursive=body.recursive)
        ) as events:
            async for event in events:
                if isinstance(event, FileChange):
                    yield {"filesystem": await _describe(call, event, body.include_entry)}
                else:
                    yield {"start": {}}

    return StreamReply(messages(), {"keepalive": {}})


@router.add("POST", "/filesystem.Filesystem/CreateWatcher", Style.UNARY)
async def create_watcher(call: Call) -> Response:
    body, user = await call.body(_Watch), call.user
    watch_id = await watches.start(
        call.caller, call.name, from_home(body.path, user), as_root_for(user), recursive=body.recursive
    )
    return json_reply({"watcherId": watch_id + WITH_ENTRIES * body.include_entry})


@router.add("POST", "/filesystem.Filesystem/GetWatcherEvents", Style.UNARY)
async def read_watcher(call: Call) -> Response:
    watcher = (await call.body(_Watcher)).watcher_id
    changes = await watches.poll(call.caller, call.name, watcher.removesuffix(WITH_ENTRIES))
    return json_reply(
        {"events": [await _describe(call, change, watcher.endswith(WITH_ENTRIES)) for change in changes]}
    )


@router.add("POST", "/filesystem.Filesystem/RemoveWatcher", Style.UNARY)
async def remove_watcher(call: Call) -> Response:
    watcher = (await call.body(_Watcher)).watcher_id
    await watches.close(call.caller, call.name, watcher.removesuffix(WITH_ENTRIES))
    return json_reply({})


async def _describe(call: Call, change: FileChange, with_entry: bool) -> dict[str, Any]:
    event: dict[str, Any] = {"name": change.name, "type": f"EVENT_TYPE_{change.type.upper()}"}
    if with_entry and change.type not in ("remove", "rename"):
        with suppress(NotFoundError, PermissionDeniedError, InvalidRequestError):  # it may have changed again
            event["entry"] = describe(
                await files.get(call.caller, call.name, change.path, as_root_for(call.user), follow=False)
            )
    return event
