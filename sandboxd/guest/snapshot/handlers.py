"""The calls that capture and restore the filesystem."""

import asyncio
import marshal
from contextlib import closing, nullcontext
from weakref import WeakKeyDictionary

from ..protocol.changes import pack
from ..protocol.wire import Channel, Json, Peer, Refusal
from ..state.activity import Activity
from ..state.quota import DiskQuota
from ..system.heap import trim
from ..system.workers import Workers
from . import stat_cache
from .mappings import shared_mappings
from .restore import LiveRestorer, Restorer
from .scan import Scan
from .stat_cache import StatCache

FROZEN_SEND_TIMEOUT = 30  # for a daemon that takes nothing more, and may have stalled


class Snapshots:
    def __init__(self, activity: Activity, disk: DiskQuota) -> None:
        self._disk = disk
        self._activity = activity
        self._worker = Workers(1)
        self._last_scan_cache: WeakKeyDictionary[Peer, StatCache] = WeakKeyDictionary()

    async def capture(self, channel: Channel, request: Json) -> Json:
        """Send what differs from the tree `base`, or everything if there is none.

        `processes` are "gone", or to be "frozen", or left "running". The answer has a `pulse` if nothing
        ran from start to end, so that what was sent is consistent.
        """
        old, fingerprint = await self._load_base_cache(channel, request), self._activity.fingerprint()
        async with self._activity.freeze() if request["processes"] == "frozen" else nullcontext():
            state = request["processes"]
            scan = Scan(old, shared_mappings(), quiet=state != "running", thorough=state == "gone")
            with closing(scan.records()) as records:
                messages = pack(records)
                while message := await self._worker.run(next, messages, None):
                    async with asyncio.timeout(FROZEN_SEND_TIMEOUT if state == "frozen" else None):
                        await channel.send(message)
        self._last_scan_cache[channel.peer] = scan.cache
        return {"pulse": fingerprint if fingerprint == self._activity.fingerprint() else None}

    async def activity_fingerprint(self, channel: Channel, request: Json) -> Json:
        return {"pulse": self._activity.fingerprint()}

    async def save_stat_cache(self, channel: Channel, request: Json) -> Json:
        """The daemon names the tree that the last capture made."""
        cache = self._last_scan_cache.pop(channel.peer)
        if not self._activity.sealed:
            channel.end()  # nobody need wait, since the worker does this before the next capture
        await self._worker.run(stat_cache.save, request["tree"], cache, request["keep"])
        if self._activity.sealed:  # the daemon may now take back the memory that it lent for the stop
            del cache
            trim()
        return {}

    async def send_stat_cache(self, channel: Channel, request: Json) -> Json:
        """An image's listing holds for every container of that image, so the daemon keeps it."""
        data = marshal.dumps(self._last_scan_cache[channel.peer])
        for start in range(0, len(data), 1 << 20):
            await channel.send(data[start : start + (1 << 20)])
        return {}

    async def restore(self, channel: Channel, request: Json) -> Json:
        """Turn the image's tree into `tree`."""
        restorer = Restorer()
        await self._apply(channel, restorer)
        if restorer.cache_is_complete:
            await self._worker.run(stat_cache.save_patch, request["tree"], restorer.removed, restorer.cache)
        return {}

    async def put_back(self, channel: Channel, request: Json) -> Json:
        """Write beside running processes. The next capture finds it as it would any change."""
        await self._apply(channel, LiveRestorer())
        return {}

    async def _apply(self, channel: Channel, restorer: Restorer) -> None:
        with closing(restorer):
            while (message := await channel.receive()) is not None:
                await self._worker.run(restorer.apply, message)
                self._disk.note_written(len(message))
            await self._worker.run(restorer.apply, None)

    async def _load_base_cache(self, channel: Channel, request: Json) -> StatCache:
        cache: StatCache | None = {}
        if request["listing_size"]:
            stat_cache.check_room_to_load(request["listing_size"])
            data = bytearray()
            while len(data) < request["listing_size"]:
                data += await channel.receive() or b""
            cache = await self._worker.run(stat_cache.load_image, data)
            if request["restored"]:
                cache = await self._worker.run(stat_cache.apply_patch, request["base"], cache)
        elif request["base"]:
            cache = await self._worker.run(stat_cache.load, request["base"])
        if cache is None:
            raise Refusal("no_listing", "The container has no listing of that tree.")
        return cache
