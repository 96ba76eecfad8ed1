"""The handlers that capture and restore the filesystem."""

import asyncio
import time
from contextlib import closing, nullcontext
from weakref import WeakKeyDictionary

from ..protocol.changes import pack
from ..protocol.wire import Channel, Json, Peer, Refusal
from ..state.activity import Activity
from ..state.quota import DiskQuota
from ..system.concurrency import Workers
from ..system.heap import trim
from . import stat_cache
from .restore import LiveRestorer, Restorer
from .scan import Scan
from .stat_cache import StatCache
from .watches import Suspects, Watches

FROZEN_SEND_TIMEOUT = 30  # so that a stalled daemon cannot keep processes frozen
FULL_SCAN_SECONDS = 600  # the longest that scans rely on watches alone, since those can miss a change


class Snapshots:
    def __init__(self, activity: Activity, disk: DiskQuota) -> None:
        self._disk = disk
        self._activity = activity
        self._worker = Workers(1)
        self._watches = Watches()
        self._suspects: dict[str, Suspects] = {}  # for each tree whose stat cache this guest has saved
        self._held: dict[str, StatCache] = {}  # some of those caches, which share most of their memory
        self._last_scan: WeakKeyDictionary[Peer, Scan] = WeakKeyDictionary()
        self._watching_since: float | None = None  # the first scan since the last full scan

    async def capture(self, channel: Channel, request: Json) -> Json:
        """Send what differs from the tree `base`, or everything if there is no base.

        `processes` says whether the user's processes are "gone", are to be "frozen", or are left "running".
        With `full`, the scan does not rely on watches. The result has an activity fingerprint if nothing ran
        from start to end, in which case the capture is consistent.
        """
        old = await self._load_base_cache(channel, request)
        fingerprint, processes = self._activity.fingerprint(), request["processes"]
        full = bool(request.get("full")) or self._is_full_scan_due()
        suspects = None if request["listing_size"] else self._suspects.get(request["base"])
        async with self._activity.freeze() if processes == "frozen" else nullcontext():
            watches = None if processes == "gone" else self._watches
            scan = Scan(old, suspects, watches, quiet=processes != "running", full=full)
            with closing(scan.records()) as records:
                messages = pack(records)
                while message := await self._worker.run(next, messages, None):
                    async with asyncio.timeout(FROZEN_SEND_TIMEOUT if processes == "frozen" else None):
                        await channel.send(message)
        self._last_scan[channel.peer] = scan
        self._watching_since = None if scan.is_full else self._watching_since or time.monotonic()
        return {
            "pulse": fingerprint if fingerprint == self._activity.fingerprint() else None,
            "entries_visited": scan.entries_visited,
            "bytes_read": scan.bytes_read,
            "frozen_seconds": self._activity.last_freeze_seconds if processes == "frozen" else 0,
        }

    async def activity_fingerprint(self, channel: Channel, request: Json) -> Json:
        """Return the fingerprint, or none if a full scan is due, so that the daemon asks for a capture."""
        return {"pulse": None if self._is_full_scan_due() else self._activity.fingerprint()}

    async def save_stat_cache(self, channel: Channel, request: Json) -> Json:
        """Save the stat cache of this link's last capture, under the tree id that the daemon gives."""
        scan = self._last_scan.pop(channel.peer)
        if not self._activity.sealed:
            channel.end()  # reply early: the one worker finishes this before the next capture
        await self._worker.run(self._save, request["tree"], scan, request["keep"])
        if self._activity.sealed:  # the daemon may now take back the memory that it lent for the stop
            del scan
            trim()
        return {}

    async def send_stat_cache(self, channel: Channel, request: Json) -> Json:
        """Send the stat cache of this link's last capture.

        An image's stat cache is valid for every container of that image, so the daemon stores it.
        """
        data = stat_cache.dump_image(self._last_scan[channel.peer].cache)
        for start in range(0, len(data), 1 << 20):
            await channel.send(data[start : start + (1 << 20)])
        return {}

    async def restore(self, channel: Channel, request: Json) -> Json:
        """Apply the changes that turn the image's tree into `tree`, and save their stat cache patch.

        With `earlier`, the changes start from that tree, which a restore in the pool has left.
        """
        restorer = Restorer()
        if earlier := request.get("earlier"):
            patch = await self._worker.run(stat_cache.load_patch, earlier)
            restorer.removed, restorer.cache = patch or ([], StatCache())
            restorer.cache_is_complete = bool(patch)
        await self._apply(channel, restorer)
        if restorer.cache_is_complete:
            await self._worker.run(stat_cache.save_patch, request["tree"], restorer.removed, restorer.cache)
        return {}

    async def put_back(self, channel: Channel, request: Json) -> Json:
        """Apply changes while processes run. The next capture finds them as it would any change."""
        await self._apply(channel, LiveRestorer(bool(request.get("through_links"))))
        return {}

    def _is_full_scan_due(self) -> bool:
        return bool(self._watching_since and time.monotonic() > self._watching_since + FULL_SCAN_SECONDS)

    def _load(self, tree: str) -> StatCache | None:
        return self._held.get(tree) or stat_cache.load(tree)

    def _save(self, tree: str, scan: Scan, keep: list[str]) -> None:
        """Keep a scan's stat cache and suspects for `tree`, and forget all others but those of `keep`.

        A large cache stays in memory, and is written only after a full scan: writing it would take longer
        than the rest of a snapshot. After a crash, the next snapshot then reads the sandbox's files again.
        """
        holds = scan.cache.is_worth_holding() and not (self._activity.sealed or self._activity.paused)
        others = [other for other in keep if other != tree and (holds or other not in self._held)]
        self._suspects = {other: self._suspects[other] for other in others if other in self._suspects}
        self._held = {other: self._held[other] for other in others if other in self._held}
        is_written = (scan.is_full or not holds) and stat_cache.save(tree, scan.cache, keep)
        if holds:
            self._held[tree] = scan.cache
        if holds or is_written:
            self._suspects[tree] = scan.suspects

    async def _apply(self, channel: Channel, restorer: Restorer) -> None:
        with closing(restorer):
            while (message := await channel.receive()) is not None:
                await self._worker.run(restorer.apply, message)
                self._disk.note_written(len(message))
            await self._worker.run(restorer.apply, None)

    async def _load_base_cache(self, channel: Channel, request: Json) -> StatCache:
        """Get the stat cache of the tree `base`.

        If the daemon sends the image's cache, use that, patched if `base` was restored onto the image.
        Otherwise load the cache that an earlier capture saved.
        """
        cache: StatCache | None = StatCache()
        if request["listing_size"]:
            stat_cache.check_room_to_load(request["listing_size"])
            data = bytearray()
            while len(data) < request["listing_size"]:
                data += await channel.receive() or b""
            cache = await self._worker.run(stat_cache.load_image, data)
            if request["restored"]:
                cache = await self._worker.run(stat_cache.apply_patch, request["base"], cache)
        elif request["base"]:
            cache = await self._worker.run(self._load, request["base"])
        if cache is None:
            raise Refusal("no_listing", "The container has no stat cache for that tree.")
        return cache
