"""Copying a sandbox, with its present files and settings."""

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..lifecycle.create import create
from ..lifecycle.settings import check_caps, check_image, lower_to_caps, settings_of, with_secrets
from ..models import ForkRequest, SandboxInfo, Settings
from . import peers
from .caller import Caller
from .dispatch import not_repeatable
from .new_sandboxes import NO_EXTRAS, Extras
from .sandboxes import describe, name_taken, names_of
from .snapshots import ensure_snapshot


@not_repeatable
async def fork(
    caller: Caller, name: str, request: ForkRequest, extras: Extras = NO_EXTRAS, *, start: bool = False
) -> SandboxInfo:
    """Copy a sandbox. With `start` the copy is woken, and deleted again if that fails."""
    ctx = caller.authorize_use(name)
    caller.authorize_use(request.name)
    caller.audit(to=request.name, settings=names_of(request))

    async def check_name_is_free() -> None:
        if await ctx.db(sandboxes.find, request.name):
            raise name_taken(request.name)

    async def snapshot_original() -> tuple[SandboxRow, Settings]:
        row = await ctx.db(sandboxes.get, name)
        await check_name_is_free()
        await ctx.disks.check_reserve()
        check_caps(ctx.config, request)
        if not row.template:  # the operator chose a template's image
            check_image(ctx.config, ctx.runtime.default_image, row.image["name"])
        head = await ensure_snapshot(ctx, row, "fork", "if_files_changed")
        fixed = {"from_snapshot": head.id, "image": None, "persistent": True}
        secrets = (settings_of(row).secrets if request.inherit_secrets else {}) | request.secrets
        requested = request.given(exclude={"name", "inherit_secrets"})
        return row, lower_to_caps(ctx.config, with_secrets(row.settings | requested | fixed, secrets))

    async def create_fork() -> SandboxRow:
        await check_name_is_free()
        for peer in settings.network.peers.values():  # also those that the fork inherits
            caller.authorize_use(peer)
        peer_ids = await peers.find_ids(caller, settings.network.peers, original)
        columns = extras.columns(caller)
        return await create(
            ctx, request.name, settings, peer_ids, start=start, fork_of=original, columns=columns
        )

    # One lock at a time, or two sandboxes that fork to each other's names would deadlock.
    original, settings = await ctx.sessions.with_lock(name, snapshot_original)
    return describe(ctx, await ctx.sessions.with_lock(request.name, create_fork))
