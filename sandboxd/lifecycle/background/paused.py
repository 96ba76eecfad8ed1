"""Stopping paused sandboxes: after their `pause_for`, to free memory, or because they keep using CPU."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from ...db import sandboxes
from ...errors import SandboxdError
from ...link import LinkLost, parse
from ...runtimes import Usage
from ..context import Context
from ..publish import write_record
from ..sessions import Pause, Session
from ..stop import stop

TICK, LONGEST_TICK = 1, 5
SECONDS_PER_SESSION = 0.01  # each tick looks at every session, so quiet ticks are longer when there are many
MAX_STOPS, MAX_CHECKS = 4, 16  # at once
CHECK_TIMEOUT = 5
SOONEST_CHECK, LATEST_CHECK = 2, 60  # in units of SANDBOXD_RECONCILE_INTERVAL
BUSY_CPU = 0.02  # of one core
MAX_BUSY_CHECKS = 3  # in a row, so that the CPU of a snapshot or of a read does not count
DEFAULT_SHARE = 0.25  # of the machine's memory
LOW_SHARE, LOW_BYTES = 0.1, 2 << 30  # the smaller of these is too little available memory


class _GuestUsage(Usage):
    machine_bytes: int
    available_bytes: int


def memory_budget(ctx: Context) -> int:
    """Return how many bytes this daemon's paused sandboxes may hold."""
    megabytes = ctx.config.max_paused_mb
    return int(ctx.runtime.memory_bytes * DEFAULT_SHARE) if megabytes is None else megabytes << 20


def paused_sessions(ctx: Context) -> list[tuple[Session, Pause]]:
    """Return the paused sessions that this daemon answers for, least recently used first."""
    found = [(s, s.pause) for s in ctx.sessions if s.pause and s.is_owner and s.link.is_open]
    return sorted(found, key=lambda each: each[0].last_used)


class PausedWatcher:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._stops: dict[str, asyncio.Task[None]] = {}
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._next_pressure_check = 0.0

    async def run_forever(self) -> None:
        while True:
            quiet_tick = min(LONGEST_TICK, SECONDS_PER_SESSION * len(self._ctx.sessions))
            await asyncio.sleep(
                TICK if self._stops or len(self._checks) >= MAX_CHECKS else max(TICK, quiet_tick)
            )
            self._stops = {key: task for key, task in self._stops.items() if not task.done()}
            self._checks = {key: task for key, task in self._checks.items() if not task.done()}
            if paused := [each for each in paused_sessions(self._ctx) if each[0].id not in self._stops]:
                self._stop_what_is_due(paused)
                self._start_checks(paused)

    def _stop_what_is_due(self, paused: list[tuple[Session, Pause]]) -> None:
        now, budget = time.monotonic(), memory_budget(self._ctx)
        # A sandbox that cannot fit goes whatever the others hold, and so must not push them out first.
        excess = sum(pause.memory_bytes for _, pause in paused if pause.memory_bytes <= budget) - budget
        for session, pause in paused:
            if now > pause.ends_at:
                reason = "idle"
            elif pause.busy_checks >= MAX_BUSY_CHECKS:
                reason = "ran_while_paused"
            elif excess > 0 or pause.memory_bytes > budget or (pause.under_pressure and not self._stops):
                reason = "memory"
            else:
                continue
            if session.retry_at <= now and len(self._stops) < MAX_STOPS:
                work = self._ctx.sessions.with_lock(session.name, partial(self._stop, session, pause, reason))
                self._stops[session.id] = self._ctx.tasks.background(f"stop the paused {session.name}", work)
                excess -= pause.memory_bytes if pause.memory_bytes <= budget else 0

    def _start_checks(self, paused: list[tuple[Session, Pause]]) -> None:
        """Check each sandbox when it is due.

        The least recently used is checked more often, since it is the next to go if memory runs low.
        """
        now = time.monotonic()
        if now > self._next_pressure_check and not self._stops:
            self._next_pressure_check = now + self._ctx.config.reconcile_interval
            session, pause = next((each for each in paused if each[0].retry_at <= now), paused[0])
            self._ctx.tasks.background(
                f"check the memory beside {session.name}", self._ask_guest(session, pause)
            )
        for session, pause in paused:
            is_due = pause.next_check <= now and not self._ctx.sessions.is_locked(session.name)
            if is_due and session.id not in self._checks and len(self._checks) < MAX_CHECKS:
                check = self._check(session, pause)
                self._checks[session.id] = self._ctx.tasks.background(
                    f"check the paused {session.name}", check
                )

    async def _check(self, session: Session, pause: Pause) -> None:
        """Measure a sandbox's memory and CPU. A guest can lie, so the runtime is asked where it can tell."""
        usage, interval = None, self._ctx.config.reconcile_interval
        with suppress(SandboxdError, TimeoutError):
            usage = await asyncio.wait_for(self._ctx.runtime.usage(session.container), CHECK_TIMEOUT)
        usage = usage or await self._ask_guest(session, pause)
        if not usage:  # silence counts against the guest, unless the engine is silent too
            pause.next_check = time.monotonic() + SOONEST_CHECK * interval
            try:
                await asyncio.wait_for(self._ctx.runtime.ping(), CHECK_TIMEOUT)
            except (SandboxdError, TimeoutError):
                return
        now, (before, cpu_before) = time.monotonic(), pause.last_check or (0, 0)
        is_busy = not usage or (before and usage.cpu_seconds - cpu_before > BUSY_CPU * (now - before))
        pause.busy_checks = pause.busy_checks + 1 if is_busy else 0
        wait = min(4 * (now - before), LATEST_CHECK * interval) if before and not is_busy else 0
        pause.next_check = now + max(wait, SOONEST_CHECK * interval)
        if usage:
            pause.last_check, pause.memory_bytes = (now, usage.cpu_seconds), usage.memory_bytes

    async def _ask_guest(self, session: Session, pause: Pause) -> Usage | None:
        """Get the guest's own figures. What it says of its machine's memory counts only against itself."""
        with suppress(SandboxdError, LinkLost, TimeoutError):
            usage = parse(_GuestUsage, await asyncio.wait_for(session.link.call("usage"), CHECK_TIMEOUT))
            reserve_mb = self._ctx.config.min_free_memory_mb
            reserve = (
                min(LOW_SHARE * usage.machine_bytes, LOW_BYTES) if reserve_mb is None else reserve_mb << 20
            )
            pause.under_pressure = usage.available_bytes < reserve
            return usage
        return None

    async def _stop(self, session: Session, pause: Pause, reason: str) -> None:
        ctx = self._ctx
        if ctx.sessions.live(session.name) is not session or session.pause is not pause:
            return
        try:
            row = await ctx.db(sandboxes.get, session.name)
            await ctx.ping_store()
            await write_record(ctx, row)  # so that no process is killed for a stop that must fail
            await stop(ctx, row, reason)
        except Exception as error:
            if session.retry_at < time.monotonic():
                session.back_off(error)
            raise
        if pause.under_pressure:  # what the others reported was before this memory was freed
            self._next_pressure_check = 0
            for _, other in paused_sessions(ctx):
                other.under_pressure = False
