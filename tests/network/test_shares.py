"""Tests that one sandbox cannot use up the daemon's threads or connections. The network is mocked."""

import asyncio
import resource
from types import SimpleNamespace
from unittest import mock

import pytest
from anyio import EndOfStream

from sandboxd.cli.commands.serve import raise_open_file_limit
from sandboxd.models import Network
from sandboxd.network import outbound, streams
from sandboxd.network.policy import Destination
from sandboxd.tasks import cancel_and_wait


async def for_ever(*_):
    await asyncio.Event().wait()


def test_slow_lookups_of_one_sandbox_leave_threads_for_the_rest():
    async def look_up():
        gateway = mock.Mock()
        gateway.dialer.resolve = mock.AsyncMock(side_effect=for_ever)
        way_out = outbound.Outbound(gateway, "id")
        way_out.update(Network(), {}, {}, {})
        connections = [way_out.connect(Destination("slow.test", 443)) for _ in range(100)]
        tasks = [asyncio.create_task(connection.__aenter__()) for connection in connections]
        await asyncio.sleep(0)
        await cancel_and_wait(*tasks)
        return gateway.dialer.resolve.call_count

    assert asyncio.run(look_up()) == outbound.MAX_LOOKUPS


def test_a_tunnel_whose_program_left_does_not_wait_for_ever_on_a_silent_server(monkeypatch):
    monkeypatch.setattr(streams, "HALF_CLOSED_SECONDS", 0)
    program = SimpleNamespace(receive=mock.AsyncMock(side_effect=EndOfStream))
    server = SimpleNamespace(receive=for_ever, send_eof=mock.AsyncMock())
    with pytest.raises(ConnectionResetError):
        asyncio.run(asyncio.wait_for(streams.join(program, server), 60))


def test_the_daemon_is_not_held_to_the_usual_1024_descriptors():
    before = _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        raise_open_file_limit()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= min(hard, 10240)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
