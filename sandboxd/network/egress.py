"""Accepts the outgoing connections that a guest announces, and hands each one to the proxy."""

import asyncio
import logging
from contextlib import suppress
from typing import Annotated

from anyio import IncompleteRead
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from ..errors import SandboxdError
from ..guest.protocol.tunnel import TUNNEL_WINDOW
from ..link import Link, LinkLost
from ..link.streams import ChannelStream
from ..models.destinations import host_name
from ..tasks import cancel_and_wait
from . import proxy
from .dialer import Unreachable
from .outbound import Outbound
from .policy import Destination, Refused
from .streams import IO_ERRORS

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256


Host = Annotated[str, AfterValidator(host_name)]


class _Announced(BaseModel, val_json_bytes="hex"):
    """The guest's notice of a new connection. `host` is set if the program did not use the proxy protocol."""

    number: int
    host: Host | None
    port: int = Field(default=443, ge=0, le=65535)  # a guest of version 0.1 carries only 443
    first: bytes = b""
    """What the program had sent when the guest reported it."""


class _RefusedLookup(BaseModel):
    lookup: Host


_MESSAGE: TypeAdapter[_Announced | _RefusedLookup] = TypeAdapter(_Announced | _RefusedLookup)


async def serve(link: Link, outbound: Outbound) -> None:
    """Serve a guest's connections, at most MAX_CONNECTIONS at once, until its link closes."""
    tasks: set[asyncio.Task[None]] = set()
    try:
        with suppress(LinkLost, SandboxdError), link.channel("announce") as channel:
            outbound.on_notice = lambda text: channel.send_nowait(text.encode())
            while (message := await channel.receive()) is not None:
                try:
                    announced = _MESSAGE.validate_json(message)
                except ValidationError:
                    continue
                if isinstance(announced, _RefusedLookup):
                    outbound.note_refused_lookup(announced.lookup)
                    continue
                while len(tasks) >= MAX_CONNECTIONS and link.is_open:
                    outbound.on_notice(f"A connection had to wait, since {MAX_CONNECTIONS} were open.")
                    await asyncio.wait(tasks, timeout=60, return_when=asyncio.FIRST_COMPLETED)
                task = asyncio.create_task(_carry(link, outbound, announced))
                tasks.add(task)
                task.add_done_callback(tasks.discard)
    finally:
        await cancel_and_wait(*tasks)


async def _carry(link: Link, outbound: Outbound, announced: _Announced) -> None:
    """Open a channel for one announced connection, and run the proxy on it."""
    try:
        number, first = announced.number, announced.first
        with link.channel("carry", number=number, skip=len(first), window=TUNNEL_WINDOW) as channel:
            stream = ChannelStream(channel, first)
            try:
                if announced.host:
                    await proxy.serve_redirected(
                        outbound, stream, Destination(announced.host, announced.port)
                    )
                else:
                    await proxy.serve(outbound, stream)
            except (Refused, Unreachable):
                if link.is_redirected:  # a guest of version 0.1 could miss so early a reset
                    return  # leaving the channel resets the connection
            await stream.aclose()
    except (*IO_ERRORS, IncompleteRead, LinkLost):
        pass  # either end may disconnect at any time
    except Exception as error:
        log.error("A connection out of a sandbox failed with %s", type(error))  # its text may hold a secret
