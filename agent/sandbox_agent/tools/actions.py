"""What the `sandbox` command does: `view`, `expose`, `service` and `snapshot`.

The command itself is `prompt/sandbox.sh`, and `tools/requests.py` brings its requests here. They come from
the sandbox, and so are not trusted. None can make a port public, or touch a service or label of the user's.
"""

import asyncio
import posixpath
import shlex
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from sandboxd import AsyncSandbox

from ..errors import AgentError
from ..model import media
from ..prompt.instructions import SANDBOX_COMMAND
from ..prompt.workspace import read_start

OWN = "agent-"  # begins the names of the services and snapshots that the model makes
MAX_VIEWED, MAX_VIEWED_BYTES = 8, 50 << 20
SNAPSHOT_KEPT_FOR = 30 * 24 * 3600
READY_TIMEOUT, SETTLE_SECONDS = 60, 1
LOG_TAIL = 4000

_service_locks: WeakValueDictionary[tuple[int, str], asyncio.Lock] = WeakValueDictionary()


class Request(NamedTuple):
    cwd: str
    path: str
    """The shell's PATH, which a service inherits so that it finds an activated venv."""
    words: list[str]


class Actions:
    """Carries out the requests of one bash call, and collects what they add to its result."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        self._sandbox = sandbox
        self.media: list[media.Media] = []
        self.previews: dict[int, str] = {}

    async def perform(self, request: Request) -> str:
        """Return what the command prints. The message of an AgentError or SandboxdError is its error."""
        match request.words:
            case ["view", *paths] if paths:
                return "\n".join([await self._view(posixpath.join(request.cwd, path)) for path in paths])
            case ["expose", port]:
                return await self._expose(_port(port))
            case ["snapshot", *label]:
                name = OWN + ("-".join(label) or "mark")
                taken = await self._sandbox.snapshot(name, expires_after=SNAPSHOT_KEPT_FOR)
                return f"Took the snapshot {taken.id}, labelled {name}. It is kept for 30 days."
            case ["service", "start", name, "--port", port, *command] if command:
                return await self._start(_own(name), request, command, {"port": _port(port)})
            case ["service", "start", name, *command] if command and "--port" not in command[:1]:
                return await self._start(_own(name), request, command, None)
            case ["service", "stop", name]:
                await self._set_service(_own(name), None)
                return f"The service {_own(name)} is stopped and removed."
            case ["service", "restart", name]:
                await self._sandbox.restart_service(_own(name))
                return await self._wait_until_ready(_own(name))
            case ["service", "logs", name]:
                return await self._log_tail(_own(name))
            case ["service", "list"] | ["service"]:
                services = await self._sandbox.services()
                return "\n".join(f"{each.name}: {each.state}" for each in services) or "There are none."
            case [] | ["help" | "--help" | "-h"]:
                return SANDBOX_COMMAND
        raise AgentError(f"That is not one of these:\n{SANDBOX_COMMAND}")

    async def _view(self, path: str) -> str:
        if len(self.media) >= MAX_VIEWED:
            raise AgentError(f"One call can show {MAX_VIEWED} files. View the others in another.")
        data = await read_start(self._sandbox.stream_file(path), MAX_VIEWED_BYTES + 1)
        if len(data) > MAX_VIEWED_BYTES:
            raise AgentError(f"{path} is over {MAX_VIEWED_BYTES >> 20} MiB, which is too large to show.")
        self.media = media.extended(self.media, await asyncio.to_thread(media.prepare, path, data))
        return f"{self.media[-1].description} is shown with this call's result."

    async def _expose(self, port: int) -> str:
        """A port that is exposed already stays as it is. The link's key is never given to the sandbox."""
        exposed = next((each for each in await self._sandbox.ports() if each.port == port), None)
        self.previews[port] = (exposed or await self._sandbox.expose(port, host="localhost")).link
        return f"Port {port} is exposed. Its link comes with this call's result."

    async def _start(
        self, name: str, request: Request, command: list[str], ready: dict[str, int] | None
    ) -> str:
        words = command[1:] if command[0] == "--" else command
        script = words[0] if len(words) == 1 else shlex.join(words)
        service = {"command": script, "cwd": request.cwd, "env": {"PATH": request.path}}
        if await self._set_service(name, service | ({"ready": ready} if ready else {})):
            await self._sandbox.restart_service(name)
        return await self._wait_until_ready(name)

    async def _set_service(self, name: str, service: dict[str, Any] | None) -> bool:
        """Add, replace or remove a service. Returns whether it was the same already, and so runs on."""
        key = id(asyncio.get_running_loop()), self._sandbox.name
        async with _service_locks.setdefault(key, asyncio.Lock()):  # an update replaces all services
            before = (await self._sandbox.info()).services
            if not (service or name in before):
                raise AgentError(f"You have no service {name}.")
            others: Any = {key: each.model_dump() for key, each in before.items() if key != name}
            after = await self._sandbox.update(services=others | ({name: service} if service else {}))
        return before.get(name) == after.services.get(name)

    async def _wait_until_ready(self, name: str) -> str:
        clock = asyncio.get_running_loop().time
        began, restarts = clock(), None
        while clock() - began < READY_TIMEOUT:
            state = next((each for each in await self._sandbox.services() if each.name == name), None)
            if not state:
                break
            restarts = state.restarts if restarts is None else restarts
            if state.state in ("restarting", "exited") or state.restarts > restarts:
                break
            if state.ready and clock() - began > SETTLE_SECONDS:
                return f"The service {name} is running, and starts again whenever the computer does."
            await asyncio.sleep(0.1)
        raise AgentError(
            f"The service {name} is set up, but not ready. Its log ends:\n{await self._log_tail(name)}"
        )

    async def _log_tail(self, name: str) -> str:
        tail = ""
        events: AsyncGenerator[Any, None] = self._sandbox.service_logs(name)
        async with aclosing(events):
            async for event in events:
                tail = (tail + event.data)[-LOG_TAIL:]
        return tail.rstrip("\n")


def _own(name: str) -> str:
    if name.startswith("-"):
        raise AgentError(f"A service's name comes first, before {name[:100]}.")
    return OWN + name.removeprefix(OWN)


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 6 and 0 < int(text) < 65536):
        raise AgentError(f"{text[:100]!r} is not a port. Give a number from 1 to 65535.")
    return int(text)
