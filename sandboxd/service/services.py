"""A sandbox's services: the commands that its guest keeps running."""

from collections.abc import AsyncGenerator

from ..db import sandboxes, snapshots
from ..errors import InvalidRequestError, NotFoundError
from ..guest.protocol.output import PIECE
from ..lifecycle import Context
from ..lifecycle.settings import settings_of
from ..link import Link, parse
from ..link.commands import Transcript
from ..models import Encoding, EndEvent, OutputEvent, Page, ServiceInfo
from ..snapshots import guest_files
from ..snapshots.trees import Trees
from .caller import Caller
from .dispatch import call_guest, peek, running_session, stream_with_retry

LogEvents = AsyncGenerator[OutputEvent | EndEvent | None, None]


async def list_all(caller: Caller, name: str) -> Page[ServiceInfo]:
    ctx = caller.authorize_read(name)
    reply = await peek(ctx, name, "list_services") or {"items": []}
    live = {info.name: info for info in parse(Page[ServiceInfo], reply | {"next_cursor": None}).items}
    for info in live.values():
        if "ready" not in info.model_fields_set:  # a guest of version 0.1 has no readiness checks
            info.ready = info.state in ("running", "exited")
    names = sorted(settings_of(await ctx.db(sandboxes.get, name)).services)
    items = [live.get(service) or ServiceInfo(name=service, state="stopped") for service in names]
    return Page(items=items, next_cursor=None)


async def restart(caller: Caller, name: str, service: str) -> ServiceInfo:
    await _check_exists(caller.authorize_use(name), name, service)
    ctx = await caller.authorize_file_change(name)
    return parse(ServiceInfo, await call_guest(ctx, name, "restart_service", name=service))


async def read_log(
    caller: Caller, name: str, service: str, offset: int, encoding: Encoding, *, follow: bool, wake: bool
) -> LogEvents:
    """Return a stream of the service's output. An item that is None only says that the stream has begun."""
    ctx = caller.authorize_read(name)
    await _check_exists(ctx, name, service)
    transcript = Transcript.streaming(service, encoding, [offset, 0])

    async def work(link: Link) -> LogEvents:
        with link.channel(
            "read_service_log", name=service, since=transcript.offsets(), follow=follow
        ) as channel:
            await channel.receive()
            yield None
            async for event in transcript.events(channel):
                yield event
        yield EndEvent()

    if wake and not caller.grant.read_only:
        return stream_with_retry(ctx, name, work)
    if follow:
        caller.refuse_read_only()
        raise InvalidRequestError("invalid_request", "`follow` keeps the sandbox awake, so it needs `wake`.")
    return _peek_log(ctx, name, service, offset, transcript)


async def _peek_log(ctx: Context, name: str, service: str, offset: int, transcript: Transcript) -> LogEvents:
    if session := await running_session(ctx, name):
        arguments = {"name": service, "since": transcript.offsets(), "follow": False, "looking": True}
        with session.link.channel("read_service_log", **arguments) as channel:
            await channel.receive()
            async for event in transcript.events(channel):
                yield event
    elif tree := await ctx.db(snapshots.head_tree, name):
        trees = Trees(ctx.repository)
        start, data = await ctx.repository.threads(guest_files.service_log, trees, tree, service)
        if rest := data[max(0, offset - start) :]:
            yield transcript.event(*transcript.add(PIECE.pack(0, max(offset, start)) + rest))
    yield EndEvent()


async def _check_exists(ctx: Context, name: str, service: str) -> None:
    """Check the service's name in the database, so that a typing mistake does not wake the sandbox."""
    if service not in (known := settings_of(await ctx.db(sandboxes.get, name)).services):
        detail = f"{name!r} has no service {service!r}. It has: {', '.join(known) or 'none'}."
        raise NotFoundError("service_not_found", detail)
