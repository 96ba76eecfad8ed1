"""The memory file, for people. Looking at it wakes nothing."""

from contextlib import suppress

from sandboxd import AsyncClient, NotFoundError

from ..prompt.workspace import MAX_MEMORY, MEMORY_FILE, read_start


async def read_memory(client: AsyncClient, name: str) -> str | None:
    with suppress(NotFoundError):
        sandbox = await client.sandbox(name, create=False)
        if (info := await sandbox.info()).state == "running":
            parts = sandbox.stream_file(MEMORY_FILE)
        elif info.snapshot:
            parts = client.snapshot(info.snapshot).stream_file(MEMORY_FILE)
        else:
            return None
        return (await read_start(parts, MAX_MEMORY)).decode("utf-8-sig", "replace")
    return None
