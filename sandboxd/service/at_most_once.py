"""Calls that must not take effect twice, such as a move, a delete or a signal."""

import time
import uuid
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..errors import AtCapacityError, CommandInterruptedError, UnavailableError
from ..guest.protocol.wire import Channel, Json, LinkLost
from ..lifecycle.context import Context
from ..link import Link
from .dispatch import once

T = TypeVar("T")

UNKNOWN = "The call may have taken effect. Check before you repeat it."


async def change(ctx: Context, name: str, op: str, /, **arguments: object) -> Json:
    """As `ask`, for a call that must not take effect twice."""
    return await change_and_read(ctx, name, op, Channel.result, arguments)


async def change_and_read(
    ctx: Context, name: str, op: str, read: Callable[[Channel], Awaitable[T]], arguments: Json
) -> T:
    """If the link breaks, the call goes again only to the same guest, which answers with its outcome."""
    call_id = uuid.uuid4().hex
    first_sent: float | None = None  # of an attempt that got no answer
    guest_id: str | None = None

    async def work(link: Link) -> T:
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
        return await once(ctx, name, work)
    except (UnavailableError, AtCapacityError, LinkLost) as error:
        if first_sent is None:
            raise
        raise outcome_unknown(error) from error


def outcome_unknown(error: UnavailableError | AtCapacityError | LinkLost) -> UnavailableError:
    """It has no `retry_after`, since clients take that as permission to send the call again."""
    if isinstance(error, LinkLost):
        return UnavailableError("link_lost", f"The link to the sandbox broke: {error}. {UNKNOWN}")
    return UnavailableError(error.code, f"{error.detail.removesuffix(' Try again.')} {UNKNOWN}")
