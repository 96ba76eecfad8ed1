"""The handlers for running code. A context is a name with a kernel, whose variables last between cells.

Each context has a small file, which snapshots keep. A file without a kernel means that the variables were
lost, for example in a stop, and the next cell is told so.
"""

import asyncio
import json
import os
from collections import defaultdict
from contextlib import suppress

from ..protocol.layout import CONTEXTS
from ..protocol.wire import Channel, Json, Refusal
from ..state.activity import Activity
from ..system.files import write_atomically
from .kernel import ARGV, Kernel
from .launch import Launcher

MAX_CONTEXTS = 64


class Contexts:
    def __init__(self, launcher: Launcher, activity: Activity) -> None:
        self._launcher, self._activity = launcher, activity
        self._kernels: dict[str, Kernel] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def run(self, channel: Channel, request: Json) -> Json:
        """Run a cell, after any that runs in its context. A caller that leaves interrupts its cell.

        The first message says that the cell begins. If the kernel was lost, it has the cause.
        """
        abandoned = asyncio.get_running_loop().create_future()
        try:
            return dict(
                await asyncio.shield(self._activity.start_tracked(self._run(channel, request, abandoned)))
            )
        finally:
            abandoned.set_result(None)

    async def open(self, channel: Channel, request: Json) -> Json:
        """Create a context and start its kernel, unless the context exists."""
        async with self._locks[key := request["id"]]:
            if not (saved := _load(key)):
                saved = await self._start(key, request, request["bridge"])
        return self._describe(key, saved)

    async def restart(self, channel: Channel, request: Json) -> Json:
        saved = _get(key := request["id"])
        await self._kill(key)
        async with self._locks[key]:
            return self._describe(key, await self._start(key, saved, request["bridge"]))

    async def close(self, channel: Channel, request: Json) -> Json:
        _get(key := request["id"])
        await self._kill(key)
        async with self._locks[key]:
            await self._discard(key)
            with suppress(FileNotFoundError):
                os.unlink(f"{CONTEXTS}/{key}")
        return {}

    async def describe(self, channel: Channel, request: Json) -> Json:
        return {"items": [self._describe(key, saved) for key in _ids() if (saved := _load(key))]}

    async def _run(self, channel: Channel, request: Json, abandoned: asyncio.Future[None]) -> Json:
        key, lost = request["id"], ""
        if request["must_exist"]:
            _get(key)
        async with self._locks[key]:
            if abandoned.done():
                return {}
            if not (kernel := self._kernels.get(key)) or not kernel.is_alive:
                saved = _load(key) or {"cwd": None, "user": None}
                if saved.get("has_variables"):
                    lost = kernel.cause_of_death() if kernel else "the sandbox was stopped, or is a copy"
                await self._start(key, saved, request["bridge"], has_variables=True)
            elif not (saved := _load(key) or {}).get("has_variables"):
                _save(key, saved | {"has_variables": True})
            await channel.send(lost.encode())
            cell = {"code": request["code"], "env": request["env"]}
            result = await self._kernels[key].run(cell, request["timeout"], channel.send, abandoned)
            if result["died"] and not abandoned.done():  # this caller is told, so the next need not be
                _save(key, (_load(key) or {}) | {"has_variables": False})
            return result

    async def _start(self, key: str, settings: Json, bridge: str, has_variables: bool = False) -> Json:
        """Give a context a new kernel, and return what is saved about it. The caller holds its lock."""
        await self._discard(key)
        if key not in (ids := _ids()) and len({*ids, *self._kernels}) >= MAX_CONTEXTS:
            raise Refusal("too_many_contexts", f"The sandbox has {MAX_CONTEXTS} contexts. Delete one.")
        await self._activity.wait_until_running()
        launch: Json = {
            "argv": ARGV,
            "shell": None,
            "env": {},
            "keep_stdin_open": True,
        }
        launch |= {"stdin": "", "cwd": settings.get("cwd"), "user": settings.get("user")}
        plan = self._launcher.plan(launch, [])
        kernel = self._kernels[key] = Kernel(self._launcher.start(plan, launch), self._activity.clock)
        try:
            await kernel.start(bridge)
        except BaseException:
            await self._discard(key)
            raise
        saved = {"cwd": os.path.normpath(plan.cwd), "user": launch["user"], "has_variables": has_variables}
        _save(key, saved)
        return saved

    async def _kill(self, key: str) -> None:
        """Kill a context's kernel without its lock, so that a running cell ends and frees the lock."""
        if kernel := self._kernels.get(key):
            await kernel.kill()

    async def _discard(self, key: str) -> None:
        if kernel := self._kernels.pop(key, None):
            await kernel.close()

    def _describe(self, key: str, saved: Json) -> Json:
        is_alive = key in self._kernels and self._kernels[key].is_alive
        state = "stopped" if not is_alive else "busy" if self._locks[key].locked() else "idle"
        return {"id": key, "cwd": saved.get("cwd") or "", "user": saved.get("user"), "state": state}


def _ids() -> list[str]:
    with suppress(OSError):
        return sorted(name for name in os.listdir(CONTEXTS) if not name.startswith("."))
    return []


def _load(key: str) -> Json | None:
    with suppress(OSError, ValueError, TypeError), open(f"{CONTEXTS}/{key}", "rb") as file:
        return dict(json.loads(file.read(1 << 16)))
    return None


def _get(key: str) -> Json:
    if saved := _load(key):
        return saved
    raise Refusal("context_not_found", f"The sandbox has no context {key!r}.")


def _save(key: str, saved: Json) -> None:
    with suppress(OSError):  # a full disk must not block the code that clears it
        os.makedirs(CONTEXTS, 0o700, exist_ok=True)
        write_atomically(f"{CONTEXTS}/{key}", json.dumps(saved).encode(), temporary=f"{CONTEXTS}/.new")
