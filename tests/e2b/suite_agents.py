"""The E2B client in `openai-agents` against a real daemon, with no model. Run by test_sdks.py."""

import asyncio
import io
from pathlib import Path

import pytest

from tests.e2b import local  # noqa: F401

# isort: split
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec


@pytest.mark.parametrize(
    "options",
    [{"pause_on_exit": True}, {"workspace_persistence": "tar"}, {"workspace_persistence": "snapshot"}],
    ids=["pause", "tar", "snapshot"],
)
def test_create_run_save_and_resume(options, tmp_path):
    async def scenario():
        client = E2BSandboxClient()
        wanted = E2BSandboxClientOptions("e2b", timeout=600, allow_internet_access=False, **options)
        session = await client.create(options=wanted, snapshot=LocalSnapshotSpec(base_path=tmp_path))
        async with session:
            await session.write(Path("in.txt"), io.BytesIO(b"hello"))
            assert (await session.exec("tr a-z A-Z < in.txt > out.txt; pwd")).stdout == b"/workspace\n"
        first_id = session.state.sandbox_id
        state = client.deserialize_session_state(client.serialize_session_state(session.state))
        async with await client.resume(state) as resumed:
            assert (await resumed.read(Path("out.txt"))).read() == b"HELLO"
            assert (resumed.state.sandbox_id == first_id) == ("pause_on_exit" in options)

    asyncio.run(scenario())
