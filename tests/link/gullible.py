"""A daemon whose link to a sandbox goes to a scripted guest, if a file named by that sandbox's id says where.

Its waits and allowances are short, so that tests reach them quickly.
"""

import asyncio
import json
from pathlib import Path

from sandboxd import daemon
from sandboxd.config import Config
from sandboxd.errors import UnavailableError
from sandboxd.lifecycle import delete, snapshot
from sandboxd.lifecycle.background import scheduler
from sandboxd.link import link
from sandboxd.runtimes.docker import DockerRuntime
from sandboxd.snapshots import slots

connect_really = DockerRuntime.connect


async def connect(runtime, container, protocol):
    if not (note := Path(container.split("-")[1])).exists():
        return await connect_really(runtime, container, protocol)
    port, timeouts = json.loads(note.read_text())
    protocol.timeouts = link.Timeouts(**timeouts)
    try:
        return (await asyncio.get_running_loop().create_connection(lambda: protocol, "127.0.0.1", port))[0]
    except OSError as error:
        raise UnavailableError("engine_unavailable", "Its test is over.") from error


DockerRuntime.connect = connect
slots.SLOT_SECONDS = scheduler.NEW_SECONDS = delete.GRACE_SECONDS = 0.3
link.MAX_UNSENT = 8 << 20
snapshot.MAX_EXCESS_MB = 0
daemon.serve(Config())
