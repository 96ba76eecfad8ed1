"""Getting a call to a sandbox's guest: waking the sandbox first and retrying if it stops, or only peeking."""

import functools
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, contextmanager, nullcontext
from typing import ParamSpec, TypeVar

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import AtCapacityError, CommandInterruptedError, NotFoundError, UnavailableError, from_problem
from ..guest.protocol.operations import OPERATIONS
from ..guest.protocol.tunnel import TUNNEL_WINDOW
from ..guest.protocol.wire import Channel, Json, LinkLost, Stalled
from ..lifecycle import Context
from ..lifecycle.recover import recover
from ..lifecycle.sessions import Session
from ..lifecycle.wake import wake
from ..link import Link, Sealed

P = ParamSpec("P")
T = TypeVar("T")
TunnelTarget = Callable[[Session], tuple[str, Json]]

ATTEMPTS = 8
HAS_SESSION = ("running", "paused")
QUICK_FAILURE_SECONDS = 1
PORT_WAIT, PORT_WAIT_WITH_SERVICES = 5, 60  # seconds for a port to begin listening
BLOCK = 512 << 10
UNKNOWN = "The call may have taken effect. Check before you repeat it."


class OutcomeUnknownError(UnavailableError):
    """An outage cut off a call that may have taken effect."""


async def ensure_running(ctx: Context, name: str) -> Session:
    """Wake the sandbox under its lock. This waits for a stop or a snapshot that is in progress."""

    async def wake_by_name() -> Session:
        row = await wake(ctx, await get_row(ctx, name))
        check_session(ctx, row.session_id)  # a container that had crashed has begun a new one
        return ctx.sessions[name]

    return await ctx.sessions.with_lock(name, wake_by_name)


async def ready_session(ctx: Context, name: str) -> Session:
    """Return a session that accepts calls. A running sandbox needs no lock and no query."""
    session = ctx.sessions.ready(name) or await ensure_running(ctx, name)
    check_session(ctx, session.id)
    return session


async def get_row(ctx: Context, name: str) -> SandboxRow:
    """Read a sandbox's row for a call that may be bound to a session."""
    row = await ctx.db(sandboxes.get, name)
    check_session(ctx, row.session_id)
    return row


def check_session(ctx: Context, current: str | None) -> None:
    if ctx.only_session not in (None, current):
        raise from_problem(410, "session_ended", f"The session {ctx.only_session} has ended.")


async def stream_with_retry(
    ctx: Context, name: str, work: Callable[[Link], AsyncGenerator[T, None]]
) -> AsyncGenerator[T, None]:
    """Run `work` on the sandbox's link, and yield its items.

    If the guest is sealed or the link breaks, `work` runs again on a new link, so it must be safe to repeat.
    """
    session = await ready_session(ctx, name)
    ctx.repository.captures.note_call()
    failures, stalled = 0, False
    while failures < ATTEMPTS:
        began = time.monotonic()
        try:
            with session.in_use() as link:
                async with aclosing(work(link)) as items:
                    async for item in items:
                        yield item
            return
        except Stalled:
            if stalled:
                raise
            stalled = True  # retry once, in case the engine's stream stalled and not the guest
        except (Sealed, LinkLost):
            worked_a_while = time.monotonic() - began > QUICK_FAILURE_SECONDS
            failures = 1 if worked_a_while else failures + 1
        deleted = CommandInterruptedError("interrupted", "The sandbox was deleted during the call.")
        try:
            previous, session = session, await ensure_running(ctx, name)
        except NotFoundError as error:
            raise deleted from error
        if session.sandbox_id != previous.sandbox_id:
            raise deleted
    raise link_keeps_breaking()


async def run_with_retry(ctx: Context, name: str, work: Callable[[Link], Awaitable[T]]) -> T:
    """Like `stream_with_retry`, for work that has a single result."""

    async def single(link: Link) -> AsyncGenerator[T, None]:
        yield await work(link)

    [result] = [item async for item in stream_with_retry(ctx, name, single)]
    return result


async def call_guest(ctx: Context, name: str, op: str, /, **arguments: object) -> Json:
    """Run one of the guest's operations, and return its result."""
    return await call_and_read(ctx, name, op, arguments, Channel.result)


async def call_and_read(
    ctx: Context, name: str, op: str, arguments: Json, read: Callable[[Channel], Awaitable[T]]
) -> T:
    """Run one of the guest's operations, and read its reply with `read`.

    An operation that must run at most once gets a call id. It is retried only on the same guest process,
    which remembers the id and answers with the first outcome.
    """
    call_id = uuid.uuid4().hex
    first_sent: float | None = None  # when an attempt that got no reply was sent
    guest_id: str | None = None

    async def plain(link: Link) -> T:
        with link.channel(op, **arguments) as channel:
            return await read(channel)

    async def at_most_once(link: Link) -> T:
        nonlocal first_sent, guest_id
        now = time.monotonic()
        if first_sent is not None and guest_id is None:  # a guest of version 0.1 remembers no outcomes
            raise LinkLost("its answer was lost")
        if first_sent is not None and guest_id != link.guest_id:
            raise CommandInterruptedError("interrupted", f"The session ended during the call. {UNKNOWN}")
        age = None if first_sent is None else now - first_sent
        with link.channel(op, call_id=call_id, first_sent_ago=age, **arguments) as channel:
            try:
                return await read(channel)
            except (LinkLost, UnavailableError):  # the latter if the daemon is shutting down
                if first_sent is None:
                    first_sent, guest_id = now, link.guest_id
                raise

    try:
        return await run_with_retry(ctx, name, at_most_once if OPERATIONS[op].at_most_once else plain)
    except (UnavailableError, AtCapacityError, LinkLost) as error:
        if first_sent is None:
            raise
        raise outcome_unknown(error) from error


def to_port(port: int) -> TunnelTarget:
    """Make a `target` for `open_tunnel`: a port in the sandbox, which gets time to begin listening."""

    def target(session: Session) -> tuple[str, Json]:
        wait = PORT_WAIT_WITH_SERVICES if session.settings.services else PORT_WAIT
        return "connect", {"port": port, "wait": wait}

    return target


@asynccontextmanager
async def open_tunnel(
    ctx: Context,
    name: str,
    target: TunnelTarget,
    first: bytes = b"",
    idempotent: bool = True,
    check: Callable[[Session], None] = lambda session: None,
    track: Callable[[Channel], AbstractContextManager[None]] = lambda channel: nullcontext(),
) -> AsyncIterator[Channel]:
    """Wake the sandbox, connect to something in it, and give a channel that carries the connection.

    `target` returns the guest's operation and its arguments. `first` is sent with that request, so a lost
    link is retried only if it is `idempotent`. `check` may refuse each attempt, and `track` encloses it.
    """
    for _ in range(ATTEMPTS):
        session = await ready_session(ctx, name)
        check(session)
        (operation, arguments), connected = target(session), False
        try:
            with (
                session.in_use() as link,
                link.channel(operation, window=TUNNEL_WINDOW, **arguments) as channel,
                track(channel),
            ):
                if first:
                    await channel.send(first)
                await channel.receive()
                connected = True
                yield channel
            return
        except (Sealed, LinkLost) as error:
            if connected or not (idempotent or isinstance(error, Sealed)):
                raise
        await ensure_running(ctx, name)  # waits for the stop to finish
    raise link_keeps_breaking()


async def running_session(ctx: Context, name: str) -> Session | None:
    """Return the session of a running or paused sandbox, or None if it is stopped.

    If the link is down this reconnects, and restarts a crashed container as reconciliation would.
    """

    async def reconnect() -> None:
        if (row := await ctx.db(sandboxes.get, name)).state in HAS_SESSION:
            await recover(ctx, row)

    if not ctx.sessions.live(name) and (await ctx.db(sandboxes.get, name)).state in HAS_SESSION:
        await ctx.sessions.with_lock(name, reconnect)
    session = ctx.sessions.live(name)
    check_session(ctx, session.id if session else None)
    return session


async def peek(ctx: Context, name: str, op: str, **arguments: object) -> Json | None:
    """Run an operation without waking the sandbox or resetting its idle timer. None if it is stopped."""
    session = await running_session(ctx, name)
    return await session.link.call(op, looking=True, **arguments) if session else None


async def upload(channel: Channel, data: AsyncIterable[bytes]) -> Json:
    """Stream `data` to the guest once it is ready, and return the operation's result."""
    await channel.receive()
    with no_retry():
        async for part in data:
            for start in range(0, len(part), BLOCK):
                await channel.send(part[start : start + BLOCK])
            if channel.answered:
                break
        channel.end()
        return await channel.result()


@contextmanager
def no_retry() -> Iterator[None]:
    """Make a lost link fail the call. Once part of a stream has passed, only the client can start again."""
    try:
        yield
    except (LinkLost, Sealed) as error:
        raise UnavailableError("link_lost", "The link to the sandbox broke during the transfer.") from error


def not_repeatable(function: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Mark a service function that a client must not retry by itself if the daemon shuts down during it."""

    @functools.wraps(function)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await function(*args, **kwargs)
        except UnavailableError as error:
            if error.code == "not_ready":
                raise outcome_unknown(error) from error
            raise

    return guarded


def outcome_unknown(error: UnavailableError | AtCapacityError | LinkLost) -> UnavailableError:
    """Reword an error for a call that may have run. It has no `retry_after`, so clients do not retry."""
    if isinstance(error, LinkLost):
        return OutcomeUnknownError("link_lost", f"The link to the sandbox broke: {error}. {UNKNOWN}")
    return OutcomeUnknownError(error.code, f"{error.detail.removesuffix(' Try again.')} {UNKNOWN}")


def link_keeps_breaking() -> UnavailableError:
    return UnavailableError("link_lost", "The link to the sandbox keeps breaking.", retry_after=1)
