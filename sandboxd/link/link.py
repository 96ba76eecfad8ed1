"""The daemon's end of a link, with limits on the time, channels and memory that its guest can use up."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, cast

from ..errors import AtCapacityError, SandboxdError
from ..guest.protocol.operations import GENERAL, OPERATIONS, SHORT
from ..guest.protocol.wire import END, ERROR, Channel, Json, LinkLost, Peer, Refusal, Stalled
from .answers import Sealed, error_of

MAX_STREAMS = 512
MAX_UNSENT = 256 << 20
FRAME_SECONDS = 50e-6
JSON_BYTE_SECONDS = 40e-9
BURST_SECONDS = 0.01


class Timeouts(NamedTuple):
    """How many seconds a guest may stay silent."""

    quiet: float = 30  # before the daemon pings it
    answer: float = 120  # for the result of `Link.call`
    work: float = 1800  # on a channel; a scan, or a read through a file's hole, sends nothing for long


class Link(Peer):
    timeouts = Timeouts()
    guest_id: str | None = None
    """New at each start of the guest. None for a guest of version 0.1."""
    is_redirected = False
    """Whether the kernel leads the container's outgoing connections to the guest."""

    expect_silence = False
    """Set while the sandbox is paused. Its guest is then pinged only if a call is open, to save CPU."""

    def __init__(self) -> None:
        super().__init__()
        self._open_channels = Counter[str | None]()
        self._last_frame_at = time.monotonic()
        self._charged_until = 0.0
        self._stirred = asyncio.Event()  # by a new call, or by the link's end
        self.lost.add_done_callback(lambda _: self._stirred.set())
        self._paused = False
        self._watchdog: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return not self.lost.done()

    @contextmanager
    def channel(self, op: str, **arguments: object) -> Iterator[Channel]:
        """Open a channel for the operation `op`, and turn the guest's refusals into API errors.

        Raises `Sealed` if a seal refused a user's call, which can be retried after the next wake. For a peek,
        and for the daemon's own calls (those without a stream limit), that refusal becomes `guest_failed`.
        """
        operation, is_peek = OPERATIONS[op], bool(arguments.get("looking"))
        limit = SHORT if is_peek and operation.stream_limit == GENERAL else operation.stream_limit
        if limit and self._open_channels[limit] >= MAX_STREAMS:
            detail = f"The sandbox has {MAX_STREAMS} {limit} open. Close some, or try again when one ends."
            raise AtCapacityError("too_many_streams", detail, retry_after=1)
        self._open_channels[limit] += 1
        self._stirred.set()
        try:
            with self.open({"op": op, **arguments}) as channel:
                channel.timeout = self.timeouts.work if operation.has_timeout else None
                yield channel
        except Refusal as refusal:
            if refusal.code == "sealed" and limit and not is_peek:
                raise Sealed from refusal
            raise error_of(refusal) from refusal
        finally:
            self._open_channels[limit] -= 1

    async def call(self, op: str, **arguments: object) -> Json:
        """Call an operation that answers promptly, and return its result. A timeout closes the link."""
        with self.channel(op, **arguments) as channel:
            channel.timeout = None
            try:
                async with asyncio.timeout(self.timeouts.answer):
                    return await channel.result()
            except TimeoutError:
                self.close(Stalled(f"the guest did not answer within {self.timeouts.answer} s"))
                raise self.lost.result() from None

    def start_watchdog(self) -> None:
        """Ping a silent guest, and close the link if it does not answer.

        Without pings, a hung guest could not be told from a quiet command.
        """

        async def ping_when_quiet() -> None:
            while not (await asyncio.wait([self.lost], timeout=self.timeouts.quiet))[0]:
                if self.expect_silence and not any(n for limit, n in self._open_channels.items() if limit):
                    self._stirred.clear()
                    await self._stirred.wait()
                elif time.monotonic() - self._last_frame_at >= self.timeouts.quiet:
                    with suppress(LinkLost, SandboxdError):
                        await self.call("status")

        self._watchdog = asyncio.create_task(ping_when_quiet())

    def flush(self) -> None:
        """Send the queued frames, and close the link if too much is unsent.

        Windows alone do not bound the write buffer, since a guest can give credit without reading.
        """
        super().flush()
        if self.transport and self.is_open and self.transport.get_write_buffer_size() > MAX_UNSENT:
            self.close(Stalled(f"the guest left {MAX_UNSENT >> 20} MiB unread"))

    def admit_frame(self, kind: int, length: int) -> bool:
        """Rate-limit the guest's frames, since all sandboxes share the event loop.

        Each frame is charged its estimated handling time. Reading pauses when the charges run more than
        BURST_SECONDS ahead of the clock.
        """
        now = self._last_frame_at = time.monotonic()
        if self._paused:
            return False
        if self.transport and self._charged_until > now + BURST_SECONDS:
            self._paused = True
            cast(asyncio.ReadTransport, self.transport).pause_reading()
            asyncio.get_running_loop().call_later(self._charged_until - now, self._resume_reading)
            return False
        cost = FRAME_SECONDS + (length * JSON_BYTE_SECONDS if kind in (END, ERROR) else 0)
        self._charged_until = max(self._charged_until, now) + cost
        return True

    def _resume_reading(self) -> None:
        self._paused = False
        self.data_received(b"")
        if self.is_open and not self._paused:
            cast(asyncio.ReadTransport, self.transport).resume_reading()
