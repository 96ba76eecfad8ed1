"""Waking a sandbox: choosing the cheapest way to a session that has the right files.

In order of preference:

1. The container has unsaved files, so it must be used. `recover` reconnects to it, or restarts it.
   If the sandbox is paused, it is resumed.
2. The kept container is started again.
3. A warm container from the pool is filled from the head snapshot.
4. A new container is created, and filled from the head snapshot.

In ways 3 and 4, a sandbox of a template begins on that template's layer, if the engine has it.

A resume and the last three ways need `admit`. If the container of way 2 or 3 does not start or answer, it is
removed and the next way is tried. A kept container is not removed while it may be the only good copy of the
files.
"""

import logging
from contextlib import suppress

from .. import metrics
from ..db import sandboxes, token_caps
from ..db.tables import SandboxRow
from ..errors import AtCapacityError, ConflictError, SandboxdError, UnavailableError
from ..guest.protocol.wire import LinkLost
from ..runtimes import Image
from . import states
from .admission import admit
from .containers import remove_container
from .context import Context
from .recover import recover, sync_with_runtime
from .settings import check_network, settings_of
from .setup import run_setup
from .snapshot import head_is_damaged
from .start import may_use_pool, start_kept, start_new
from .states import State, state_of

log = logging.getLogger(__name__)


async def wake(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Give the sandbox a live session, and run its set-up if that has not succeeded yet."""
    row = await recover(ctx, row)
    if state_of(row) is State.PAUSED:
        row = await _resume(ctx, row)
    elif not ctx.sessions.live(row.name):
        check_network(ctx.config, settings_of(row))
        try:
            await _admit(ctx, row)
            async with ctx.turns.take(row.name):
                row = await _start_stopped(ctx, row)
        except Exception:
            ctx.needs_reconciling.set()
            with suppress(SandboxdError, LinkLost):  # undo the start that failed
                await sync_with_runtime(ctx, await ctx.db(sandboxes.get, row.name))
            raise
        finally:
            ctx.sessions.unreserve(row.name)
    return row if row.set_up else await run_setup(ctx, row)


async def _admit(ctx: Context, row: SandboxRow) -> None:
    if ctx.sessions.is_full():  # so that nobody makes room for a wake that a token's cap then refuses
        await ctx.db(token_caps.check_running, row)
    await admit(ctx, row.name)


async def _resume(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Let a paused sandbox run. If another daemon owns it, it counts against that daemon's cap afterwards."""
    session = ctx.sessions[row.name]
    try:
        if session.is_owner:
            await _admit(ctx, row)
        try:
            row = await ctx.db(states.resume, row)
        except AtCapacityError:
            raise
        except Exception:
            session.link.close()  # it may have been committed, so the next call must read the row again
            raise
        session.update_from(row)
    finally:
        ctx.sessions.unreserve(row.name)
    metrics.RESUMES.inc()
    with suppress(LinkLost):  # the caller retries on a new link, where `recover` finishes the resume
        await session.link.call("resume", generation=row.generation, is_use=True)
    return row


async def _start_stopped(ctx: Context, row: SandboxRow) -> SandboxRow:
    if row.container_state == "clean":
        try:
            return await start_kept(ctx, row)
        except (UnavailableError, LinkLost) as error:
            if await head_is_damaged(ctx, row):
                raise
            await ctx.ping_store()  # with the store gone, this container may be the only copy
            log.warning("%s: its kept container did not start, so it is restored: %s", row.name, error)
            row = await remove_container(ctx, await ctx.db(sandboxes.get, row.name))

    layer = ctx.layers.image_for(row)
    if row.image["architecture"] != ctx.runtime.architecture:
        await _check_can_emulate(ctx, row)
    elif may_use_pool(ctx, settings_of(row)) and (
        warm := ctx.pool.take(layer.id if layer else row.image["id"])
    ):
        try:
            row = await start_new(ctx, row, warm, layer)
        except AtCapacityError:  # from a token's cap, which is checked before the container is touched
            ctx.pool.put_back(warm)
            raise
        except (UnavailableError, LinkLost) as error:
            ctx.pool.release(warm, used=False)
            log.warning("%s: a container from the pool failed, so a new one is made: %s", row.name, error)
            row = await remove_container(ctx, await ctx.db(sandboxes.get, row.name))
        except BaseException:
            ctx.pool.release(warm, used=False)
            raise
        else:
            ctx.pool.release(warm, used=True)
            return row

    return await start_new(ctx, row, None, layer)


async def _check_can_emulate(ctx: Context, row: SandboxRow) -> None:
    """Refuse to restore files of another architecture, unless the engine has their image for it.

    The image's id alone does not tell: in the containerd store, one id covers several architectures.
    """
    image = Image.model_validate(row.image)
    found = await ctx.runtime.find_image(image.id)
    if row.head and not (found and found.architecture == image.architecture):
        raise ConflictError(
            "wrong_architecture",
            f"Snapshot {row.head} of {row.name!r} is for {image.architecture}, "
            f"and this engine runs {ctx.runtime.architecture}. Wake it on {image.architecture}.",
        )
