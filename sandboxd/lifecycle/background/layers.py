"""Keeping the most recently used templates in the engine as image layers, within a budget."""

import logging
import tempfile
import time

from ...db import templates
from ...db.tables import TemplateRow
from ...errors import SandboxdError
from ...link import LinkLost
from ...runtimes import Image, Layer, LayerStore
from ...snapshots.layer import write_layer
from ...tasks import wait_at_most
from ..context import Context

log = logging.getLogger(__name__)

PROTECTED_SECONDS = 600  # a layer that was used this recently keeps its place, so that two do not take turns
RETRY_SECONDS = 600


async def keep_layers_forever(ctx: Context) -> None:
    if not ctx.runtime.layers:
        return
    keeper = _Keeper(ctx, ctx.runtime.layers)
    while True:
        ctx.layers.changed.clear()
        await ctx.tasks.background("update the cache of templates", keeper.run())
        await wait_at_most(ctx.layers.changed, ctx.config.reconcile_interval)


class _Keeper:
    def __init__(self, ctx: Context, store: LayerStore) -> None:
        self._ctx, self._store = ctx, store
        self._present: dict[str, Layer] | None = None
        self._retry_at: dict[str, float] = {}

    async def run(self) -> None:
        """Remove the layers that are not wanted, offer those that are, and build one that is missing."""
        ctx = self._ctx
        rows = await ctx.db(templates.everything)
        if not rows and self._present == {}:
            return
        present = self._present = {layer.key: layer for layer in await self._store.list()}
        budget = 0 if await ctx.disks.below_reserve() else ctx.config.template_cache_mb << 20
        wanted = self._choose(rows, present, budget)
        for key, (image, _) in list(ctx.layers.ready.items()):
            if key not in wanted or key not in present:
                del ctx.layers.ready[key]
                ctx.pool.forget(image)
        for key in present.keys() - wanted.keys():
            if await self._store.remove(key):  # not while a container has it
                await ctx.images.delete(present.pop(key).image_id)
        room = budget - sum(layer.size_bytes for layer in present.values())
        todo = [row for row in wanted.values() if row.id not in ctx.layers.ready and self._may_try(row)]
        for row in sorted(todo, key=lambda row: row.id not in present):
            if layer := present.get(row.id):
                await self._offer(row, layer)
            elif row.added_bytes <= room and not await ctx.disks.below_reserve(less=3 * row.added_bytes):
                await self._offer(row, None)
                ctx.layers.changed.set()  # much may have changed during the build
                return

    def _choose(
        self, rows: list[TemplateRow], present: dict[str, Layer], budget: int
    ) -> dict[str, TemplateRow]:
        last_used = self._ctx.layers.last_used

        def priority(row: TemplateRow) -> tuple[bool, float]:
            used = last_used.get(row.id, 0)
            is_protected = row.id in present and used > time.time() - PROTECTED_SECONDS
            return is_protected, used or row.created_at.timestamp()

        chosen = {}
        for row in sorted(rows, key=priority, reverse=True):
            if row.added_bytes < budget and row.image["architecture"] == self._ctx.runtime.architecture:
                chosen[row.id], budget = row, budget - row.added_bytes
        return chosen

    def _may_try(self, row: TemplateRow) -> bool:
        return self._retry_at.get(row.id, 0) < time.monotonic()

    async def _offer(self, row: TemplateRow, layer: Layer | None) -> None:
        """Build the layer unless it is given, read its files, and let new containers begin on it."""
        ctx = self._ctx
        try:
            image_id = layer.image_id if layer else await self._build(row)
            await ctx.images.get(image_id, sync=True)
        except (SandboxdError, LinkLost) as error:
            if not await ctx.db(templates.by_id, row.id):
                return
            await ctx.runtime.ping()  # after an outage, the next pass tries again
            await ctx.ping_store()
            self._retry_at[row.id] = time.monotonic() + RETRY_SECONDS
            log.warning("The template %s is not cached, so its sandboxes start slowly: %s", row.name, error)
            return
        image = Image.model_validate(row.image | {"id": image_id})
        ctx.layers.ready[row.id] = image, row.image["id"]
        if not layer:
            log.info("Cached the template %s (%d MB)", row.name, row.added_bytes // 10**6)
            ctx.pool.want(image)

    async def _build(self, row: TemplateRow) -> str:
        ctx, repository = self._ctx, self._ctx.repository
        base = await ctx.runtime.find_image(row.image["id"]) or await ctx.runtime.empty_image()
        with tempfile.TemporaryFile(dir=ctx.config.data_dir) as file:
            with repository.gc_barrier.job():
                await ctx.db(templates.get_by_id, row.id)  # raises if it has just been deleted
                below = await ctx.images.get(base.id)
                await repository.threads(write_layer, repository, below.tree, row.tree, file)
            return await self._store.add(row.id, base.id, file, row.added_bytes)
