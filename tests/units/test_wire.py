import asyncio
import socket
from contextlib import closing
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.guest.protocol.output import Output
from sandboxd.guest.protocol.wire import CREDIT, DATA, END, HEADER, MAX_MESSAGE, WINDOW, LinkLost
from sandboxd.link import Link
from sandboxd.runtimes.docker.stream import Demultiplexer

seeded = settings(derandomize=True, database=None, deadline=None)


def frame(kind, payload, channel=1):
    return HEADER.pack(kind, channel, len(payload)) + payload


@seeded
@given(st.lists(st.binary(max_size=30)), st.integers(1, 40), st.integers(1, 40))
def test_messages_survive_any_cutting_of_the_stream(messages, engine_frame, read_size):
    frames = b"".join(frame(DATA, message) for message in messages) + frame(END, b'{"a":1}')
    parts = [frames[at : at + engine_frame] for at in range(0, len(frames), engine_frame)]
    stream = b"".join(b"\1\0\0\0" + len(part).to_bytes(4) + part + b"\2\0\0\0\0\0\0\1!" for part in parts)

    async def main():
        link = Link()
        channel, engine = link.open({}), Demultiplexer(link)
        for at in range(0, len(stream), read_size):
            engine.data_received(stream[at : at + read_size])
        assert [await channel.receive() for _ in messages] == messages
        assert await channel.result() == {"a": 1}

    asyncio.run(main())


@pytest.mark.parametrize(
    "sent",
    [HEADER.pack(DATA, 1, MAX_MESSAGE + 1), frame(DATA, bytes(WINDOW)) * 2, frame(END, b"[1"), frame(9, b"")],
    ids=["too long", "past the window", "not JSON", "unknown kind"],
)
def test_a_guest_that_breaks_the_protocol_loses_its_link(sent):
    async def main():
        link = Link()
        channel = link.open({})
        link.data_received(sent)
        with pytest.raises(LinkLost, match="broke the protocol"):
            await channel.result()

    asyncio.run(main())


@seeded
@given(st.lists(st.binary(min_size=1, max_size=20)), st.integers(2, 50))
def test_output_keeps_the_start_and_the_end(parts, limit):
    output, whole = Output(limit), b"".join(parts)
    for part in parts:
        output.add(output.total, part)
    expected = whole if len(whole) <= limit else whole[: limit // 2] + whole[limit // 2 - limit :]
    for bounded in (output, output.cut_to(limit)):
        assert (bounded.head + bounded.tail, bounded.omitted) == (expected, len(whole) - len(expected))


def test_a_flood_of_frames_leaves_the_loop_to_others():
    async def main():
        loop, (daemon_end, guest_end) = asyncio.get_running_loop(), socket.socketpair()
        link = Link()
        link.transport, _ = await loop.create_connection(lambda: link, sock=daemon_end)
        with guest_end, closing(link), link.channel("stat") as channel:
            with mock.patch("sandboxd.link.link.time", monotonic=lambda: 0):
                link.data_received(frame(CREDIT, b"") * 300 + frame(END, b'{"a":1}'))
            assert not channel.answered and not link.transport.is_reading()
            assert await channel.result() == {"a": 1} and link.transport.is_reading()

    asyncio.run(main())
