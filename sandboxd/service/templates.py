"""Making, building, listing and deleting templates."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from ..db import index, sandboxes, snapshots, templates
from ..db.tables import SandboxRow, SnapshotRow, TemplateRow, now
from ..errors import InvalidRequestError, NotFoundError, TooLargeError
from ..lifecycle import Context
from ..lifecycle.create import create
from ..lifecycle.settings import check_caps, check_network, settings_of
from ..lifecycle.stop import stop
from ..models import (
    BuildOutput,
    BuildRequest,
    BuiltImage,
    BuiltTemplate,
    Changes,
    CommandInfo,
    ExecRequest,
    OutputEvent,
    Page,
    Settings,
    TemplateInfo,
    TemplateRequest,
)
from ..runtimes import Image
from ..snapshots.records import TemplateRecord
from ..snapshots.space import check_room
from ..snapshots.templates import template_files
from ..tasks import shutting_down
from . import commands, new_sandboxes, peers, references
from .caller import Caller
from .paging import Cursor
from .sandboxes import delete_sandbox
from .snapshots import ensure_snapshot

MAX_CONTEXT = 16 << 30
SHOWN_OUTPUT = 4000
# If the daemon dies during a build, `delete_after` removes the temporary sandbox.
BUILDER: dict[str, Any] = {"persistent": True, "delete_after": 3600, "snapshot_interval": None}
BUILDER |= {"services": {}, "labels": {}, "idle_timeout": 300}


async def put(caller: Caller, name: str, request: TemplateRequest) -> tuple[TemplateInfo, bool]:
    """Make or replace a template. Also returns whether the name is new."""
    ctx = caller.authorize_operator()
    caller.audit(sandbox=request.sandbox, snapshot=request.snapshot)
    check_caps(ctx.config, request.settings)

    async def snapshot_sandbox(sandbox: str) -> SnapshotRow:
        return await ensure_snapshot(
            ctx, await ctx.db(sandboxes.get, sandbox), "manual", "if_files_changed", full=True
        )

    if request.sandbox:
        source = await ctx.sessions.with_lock(request.sandbox, partial(snapshot_sandbox, request.sandbox))
    else:
        source = await references.resolve(caller, request.snapshot or "")
    settings = settings_of(await ctx.db(snapshots.sandbox_of, source.id))
    return await _save(ctx, name, source.id, settings, request.settings)


async def build(
    caller: Caller, name: str, request: BuildRequest
) -> AsyncGenerator[BuildOutput | BuiltTemplate, None]:
    """Run a script in a temporary sandbox, and make that a template. Yields the output, then the result."""
    ctx, builder = caller.authorize_operator(), f"template-build-{secrets.token_hex(4)}"
    caller.audit(image=request.settings.image)
    settings, parent, _ = await new_sandboxes.plan(caller, ctx, request.settings)
    peer_ids = await peers.find_ids(caller, settings.network.peers, None)
    own_settings = settings.model_copy(update=BUILDER | {"disk_mb": ctx.config.max_disk_mb})

    async def start() -> SandboxRow:
        return await create(ctx, builder, own_settings, peer_ids, start=True, template=parent)

    async def finish() -> SnapshotRow:
        row = await stop(ctx, await ctx.db(sandboxes.get, builder), "stopped")
        return await ensure_snapshot(ctx, row, "manual", "if_changed")

    async def clean_up() -> None:
        with suppress(NotFoundError):
            await delete_sandbox(Caller(ctx, caller.grant), builder, purge=True)

    try:
        yield BuildOutput(text=f"Starting the temporary sandbox {builder}.\n")
        await ctx.sessions.with_lock(builder, start)
        if request.script:
            async with aclosing(_run_script(caller, builder, request.script)) as parts:
                async for part in parts:
                    yield part
        yield BuildOutput(text="Saving its files.\n")
        source = await ctx.sessions.with_lock(builder, finish)
        info, _ = await _save(ctx, name, source.id, settings, request.settings)
    finally:
        cleaning = ctx.tasks.background(f"delete {builder}", clean_up())
    await asyncio.wait([cleaning])
    yield BuiltTemplate(**dict(info))


async def build_image(
    caller: Caller, name: str, context: AsyncIterable[bytes], dockerfile: str
) -> AsyncGenerator[BuildOutput | BuiltImage, None]:
    """Build a Dockerfile from a tar archive. Once that is read, yields the output, then the result."""
    ctx, loop = caller.authorize_operator(), asyncio.get_running_loop()
    output, has_left = asyncio.Queue[str | None](1), False

    def report(text: str) -> None:
        """Wait in the build's thread until the caller has taken the text, or has left."""
        putting = asyncio.run_coroutine_threadsafe(output.put(text), loop)
        while not (has_left or ctx.tasks.closed):
            with suppress(TimeoutError):
                return putting.result(1)
        putting.cancel()
        raise shutting_down()

    async def run() -> Image:
        try:
            return await ctx.runtime.build_image(name, file, dockerfile, report)
        finally:
            if not has_left:
                ctx.tasks.spawn(output.put(None))

    with tempfile.TemporaryFile(dir=ctx.config.data_dir) as file:
        async for part in context:
            if file.tell() + len(part) > MAX_CONTEXT:
                raise TooLargeError(
                    "body_too_large", f"A Dockerfile's context may have {MAX_CONTEXT >> 30} GiB."
                )
            await asyncio.to_thread(check_room, ctx.config.data_dir, len(part), is_large=True)
            await asyncio.to_thread(file.write, part)
        file.seek(0)
        building = ctx.tasks.spawn(run())
        try:
            yield BuildOutput(text="Building the Dockerfile.\n")
            while (text := await output.get()) is not None:
                yield BuildOutput(text=text)
        finally:
            has_left = True
        yield BuiltImage(image=(await building).name)


async def get(caller: Caller, name: str) -> TemplateInfo:
    ctx, _ = caller.authorize_search()
    if await _is_built_in(ctx, name):
        reference = ctx.runtime.built_in_images[name]
        return _describe_built_in(name, reference, await ctx.runtime.known_image_id(reference))
    return _describe(ctx, await caller.authorize_template(name).db(templates.get, name))


async def prepare(caller: Caller, name: str) -> AsyncGenerator[BuildOutput | BuiltTemplate, None]:
    """Build a built-in template now if it needs that. Yields any output, and then the template."""
    caller.refuse_read_only()
    ctx, _ = caller.authorize_search()
    if not await _is_built_in(ctx, name):
        yield BuiltTemplate(**dict(await get(caller, name)))
        return
    async with aclosing(ctx.built_ins.follow(name)) as items:
        async for item in items:
            if isinstance(item, str):
                yield BuildOutput(text=f"{item}\n")
            else:
                ctx.tasks.background(f"read the image {item.name}", ctx.images.get(item.id))  # for snapshots
                yield BuiltTemplate(**dict(_describe_built_in(name, item.name, item.id)))


async def search(caller: Caller, cursor: Cursor, limit: int) -> Page[TemplateInfo]:
    ctx, _ = caller.authorize_search()
    rows, next_cursor = await ctx.db(templates.search, caller.grant.templates, cursor, limit)
    return Page(items=[_describe(ctx, row) for row in rows], next_cursor=next_cursor)


async def delete(caller: Caller, name: str) -> None:
    ctx = caller.authorize_operator()

    async def work() -> None:
        await ctx.ping_store()
        await _forget(ctx, [await ctx.db(templates.drop, name)])

    await ctx.sessions.with_lock(f"template:{name}", work)


async def _run_script(caller: Caller, builder: str, script: str) -> AsyncGenerator[BuildOutput, None]:
    request, tail = ExecRequest(command=f"exec 2>&1; set -e; {script}", timeout=None), ""
    async with aclosing(commands.execute(caller, builder, request, follow=True)) as events:
        async for event in events:
            if isinstance(event, OutputEvent):
                tail = (tail + event.data)[-SHOWN_OUTPUT:]
                yield BuildOutput(text=event.data)
            elif isinstance(event, CommandInfo) and event.exit_code:
                cause = f"The script ended with exit code {event.exit_code}, so the template was not made."
                output = f" Its last output was:\n{tail.strip()}" if tail.strip() else ""
                raise InvalidRequestError("build_failed", " ".join([cause, *event.notices]) + output)


async def _save(
    ctx: Context, name: str, snapshot_id: str, inherited: Settings, given: Changes
) -> tuple[TemplateInfo, bool]:
    """Store a snapshot's files as a template: first its record, then its row. The old record goes last."""
    repository = ctx.repository
    kept = _worth_keeping(inherited, await ctx.db(index.defaults))
    settings = new_sandboxes.layered(
        kept, {k: v for k, v in given.given().items() if k in Changes.model_fields}
    )
    check_network(ctx.config, Settings.model_validate(settings))

    async def work() -> tuple[TemplateInfo, bool]:
        await ctx.ping_store()
        with repository.gc_barrier.job():
            source = await ctx.db(snapshots.get, snapshot_id)
            tree, size, added = await repository.threads(template_files, repository, source.tree, source.base)
            record = TemplateRecord(
                id=secrets.token_hex(8),
                name=name,
                created_at=now(),
                tree=tree,
                base=source.base,
                image=await ctx.runtime.release_image(Image.model_validate(source.image)),
                settings=settings,
                size_bytes=size,
                added_bytes=added,
            )
            await repository.threads(repository.save, record)
            replaced = await ctx.db(templates.put, record.row())
        await _forget(ctx, replaced)
        return _describe(ctx, record.row()), not replaced

    return await ctx.sessions.with_lock(f"template:{name}", work)


def _worth_keeping(settings: Settings, defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that are not at their default, so that a later default applies to the others."""
    own = settings.model_dump(include=set(Changes.model_fields))
    usual = [Changes().model_dump(), Changes.model_validate(defaults).model_dump()]
    kept = {key: value for key, value in own.items() if any(value != each[key] for each in usual)}
    return kept | ({"pause_for": settings.pause_for} if "idle_timeout" in kept else {})


async def _forget(ctx: Context, template_ids: list[str]) -> None:
    ctx.layers.changed.set()
    await ctx.repository.threads(ctx.repository.delete, TemplateRecord, template_ids)


async def _is_built_in(ctx: Context, name: str) -> bool:
    """An operator's template of the same name takes the place of a built-in template."""
    return name in ctx.runtime.built_in_images and not await ctx.db(templates.find, name)


def _describe_built_in(name: str, image: str, image_id: str | None) -> TemplateInfo:
    facts: dict[str, Any] = {"image": image, "image_id": image_id, "cached": bool(image_id)}
    return TemplateInfo(
        id=image.rpartition(":")[2], name=name, created_at=None, settings={}, size_bytes=0, **facts
    )


def _describe(ctx: Context, row: TemplateRow) -> TemplateInfo:
    return TemplateInfo(
        id=row.id,
        name=row.name,
        created_at=row.created_at,
        image=row.image["name"],
        image_id=row.image["id"],
        settings=row.settings,
        size_bytes=row.added_bytes,
        cached=row.id in ctx.layers.ready,
    )
