"""The handlers for running code. A context is a name with a kernel, whose variables last between cells.

Each context has a small file, which snapshots keep. A file without a kernel means that the variables were
lost, for example in a stop, and the next cell is told so.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from ..protocol.layout import CONTEXTS
from ..protocol.wire import Channel, Json, Refusal
from ..state.activity import Activity
from ..system.files import write_atomically
from .kernel import ARGV, Kernel
from .launch import Launcher

MAX_CONTEXTS = 64


class _Turns(asyncio.Lock):
    """The lock on a context. `resets` counts its restarts and deletions, which cancel the cells that wait."""

    resets = 0


class Contexts:
    def __init__(self, launcher: Launcher, activity: Activity) -> None:
        self._launcher, self._activity = launcher, activity
        self._kernels: dict[str, Kernel] = {}
        self._turns: WeakValueDictionary[str, _Turns] = WeakValueDictionary()
        self._losses: dict[str, str] = {}  # why a context's kernel was lost, until a caller has been told

    async def run(self, channel: Channel, request: Json) -> Json:
        """Run a cell, after any that runs in its context. A caller that leaves interrupts its cell.

        The first message says that the cell begins. If the kernel was lost, it has the cause.
        """
        abandoned = asyncio.get_running_loop().create_future()
        running = self._activity.start_tracked(self._run(channel, request, abandoned))
        running.add_done_callback(lambda _: running.cancelled() or running.exception())  # if nobody waits
        try:
            return dict(await asyncio.shield(running))
        finally:
            abandoned.set_result(None)

    async def open(self, channel: Channel, request: Json) -> Json:
        """Create a context and start its kernel, unless the context exists."""
        if not (saved := _load(key := request["id"])):
            async with self._turns_of(key):
                saved = _load(key) or await self._start(key, request, request["bridge"])
        return self._describe(key, saved)

    async def restart(self, channel: Channel, request: Json) -> Json:
        saved = _get(key := request["id"])
        async with self._reset(key):
            saved = await self._start(key, saved, request["bridge"])
        return self._describe(key, saved)

    async def close(self, channel: Channel, request: Json) -> Json:
        _get(key := request["id"])
        async with self._reset(key):
            await self._discard(key)
            with suppress(FileNotFoundError):
                os.unlink(f"{CONTEXTS}/{key}")
        return {}

    async def describe(self, channel: Channel, request: Json) -> Json:
        return {"items": [self._describe(key, saved) for key in _ids() if (saved := _load(key))]}

    async def _run(self, channel: Channel, request: Json, abandoned: asyncio.Future[None]) -> Json:
        key = request["id"]
        turns = self._turns_of(key)
        resets = turns.resets

        def check_still_wanted() -> None:
            if abandoned.done() or turns.resets != resets:
                raise Refusal("interrupted", "The context was restarted or deleted before the cell began.")

        async with turns:
            check_still_wanted()
            saved = _get(key) if request["must_exist"] else _load(key) or {}
            if not (kernel := self._kernels.get(key)) or not kernel.is_alive:
                if saved.get("has_variables"):
                    self._losses[key] = (
                        kernel.cause_of_death() if kernel else "the sandbox was stopped, or is a copy"
                    )
                await self._start(key, saved, request["bridge"], has_variables=True)
                check_still_wanted()
            elif not saved.get("has_variables"):
                _save(key, saved | {"has_variables": True})
            await channel.send(self._losses.get(key, "").encode())
            self._losses.pop(key, None)
            cell = {"code": request["code"], "env": request["env"]}
            result = await self._kernels[key].run(cell, request["timeout"], channel.send, abandoned)
            if result["died"] and abandoned.done():
                self._losses[key] = result["died"]
            if result["died"]:  # the next cell has nothing more to find out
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

    def _turns_of(self, key: str) -> _Turns:
        return self._turns.setdefault(key, _Turns())

    @asynccontextmanager
    async def _reset(self, key: str) -> AsyncIterator[None]:
        """Take a context's lock, after ending the cell that holds it and those that wait for it."""
        turns = self._turns_of(key)
        turns.resets += 1
        if kernel := self._kernels.get(key):
            await kernel.kill()
        async with turns:
            self._losses.pop(key, None)
            yield

    async def _discard(self, key: str) -> None:
        if kernel := self._kernels.pop(key, None):
            await kernel.close()

    def _describe(self, key: str, saved: Json) -> Json:
        is_alive = key in self._kernels and self._kernels[key].is_alive
        state = "stopped" if not is_alive else "busy" if self._turns_of(key).locked() else "idle"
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
