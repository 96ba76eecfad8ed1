import asyncio
import socket
from contextlib import closing
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from sandboxd import ServerError
from sandboxd.guest.protocol.output import PIECE, Output
from sandboxd.guest.protocol.wire import CREDIT, DATA, END, HEADER, MAX_MESSAGE, WINDOW, LinkLost
from sandboxd.link import Link, parse
from sandboxd.link.commands import Transcript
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


def test_a_streaming_transcript_tracks_offsets_and_stores_nothing():
    transcript = Transcript.streaming("id", "utf-8", [3, 0])
    event = transcript.event(*transcript.add(PIECE.pack(0, 5) + b"abc"))
    assert (event.data, event.skipped, event.next_offset) == ("abc", 2, 8)
    assert transcript.offsets() == [8, 0] and transcript.outputs[0].omitted == 8


class Item(BaseModel, extra="forbid"):
    size: int


class Reply(BaseModel):
    items: list[Item] | None = None
    by_name: dict[str, Item] = {}


@pytest.mark.parametrize(
    ("reply", "path"),
    [
        ({"items": [{"size": 1}, {"size": "a secret"}]}, "Reply.items.size"),
        ({"items": [{"size": 1, "a secret": 1}]}, "Reply.items"),
        ({"by_name": {"a secret": {}}}, "Reply.by_name.size"),
        ({"by_name": {"\ud800": {}}}, "Reply.by_name.size"),
        ({"items": [{"size": 1, "\ud800": 1}]}, "Reply.items"),
        ({"items": [{}] * 1000}, "Reply"),
    ],
)
def test_an_invalid_reply_is_named_by_our_own_fields_only(reply, path):
    with pytest.raises(ServerError) as caught:
        parse(Reply, reply)
    assert caught.value.code == "guest_failed"
    assert caught.value.detail == f"Invalid reply from the sandbox: {path}."
