"""Reads the memory file and the skills from a sandbox's working directory."""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from sandboxd import AsyncSandbox, InvalidRequestError, NotFoundError, PermissionDeniedError

from ..errors import AgentError
from .skills import MAX_SKILL, Skill, decode, parse

MEMORY_FILE = "memories.md"
MAX_MEMORY = 64 << 10
MAX_SKILLS = 200
UNREADABLE_MEMORY = "[It could not be loaded. Look at it and mend it before you write to it.]"

LIST_SKILLS = r"""
printf '%s\0' "$PWD"
for file in skills/*/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]; do [ -e "$file" ] && printf '%s\0' "$file"; done
"""


@dataclass
class Workspace:
    """What the sandbox's working directory, `home`, held when it was read, and in which session that was."""

    home: PurePosixPath
    session: str
    memory: str | None = None
    """The text of the memory file, or None if the agent's memory is turned off."""
    skills: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """A message for each file that did not load. Both the user and the model are told: either can fix it."""


async def read_workspace(sandbox: AsyncSandbox, skills: Mapping[str, Skill], *, memory: bool) -> Workspace:
    """Read the memory, and add the sandbox's skills to the agent's own `skills`. This wakes the sandbox."""
    listed = await sandbox.exec(LIST_SKILLS, timeout=60)
    home, *names = listed.stdout.removesuffix("\0").split("\0")
    workspace = Workspace(PurePosixPath(home), listed.session or "", skills=dict(skills))
    if memory:
        await _read_memory(sandbox, workspace)
    if len(names) > MAX_SKILLS:
        workspace.problems.append(f"{home}/skills has over {MAX_SKILLS} skills. The rest are left out.")
    paths = [workspace.home / name for name in sorted(names)[:MAX_SKILLS]]
    for skill in await asyncio.gather(*(_read_skill(sandbox, path) for path in paths)):
        if isinstance(skill, str):
            workspace.problems.append(skill)
        elif workspace.skills.setdefault(skill.name, skill) != skill:
            workspace.problems.append(f"{skill.folder} is left out: another skill is named {skill.name!r}.")
    return workspace


async def _read_memory(sandbox: AsyncSandbox, workspace: Workspace) -> None:
    path = workspace.home / MEMORY_FILE
    try:
        data = await _read_file(sandbox, path, MAX_MEMORY + 1)
        if len(data) > MAX_MEMORY:
            workspace.problems.append(f"{path} is over {MAX_MEMORY >> 10} KiB, so only its start is shown.")
            data = codecs.getincrementaldecoder("utf-8")("replace").decode(data[:MAX_MEMORY]).encode()
        workspace.memory = decode(str(path), data).strip()
    except AgentError as error:
        workspace.problems.append(str(error))
        workspace.memory = UNREADABLE_MEMORY


async def _read_skill(sandbox: AsyncSandbox, path: PurePosixPath) -> Skill | str:
    """Return the skill, or a message that says why it did not load."""
    try:
        return parse(path, await _read_file(sandbox, path, MAX_SKILL + 1), in_sandbox=True)
    except AgentError as error:
        return str(error)


async def _read_file(sandbox: AsyncSandbox, path: PurePosixPath, size: int) -> bytes:
    """Read at most `size` bytes of a file. A missing file counts as empty."""
    try:
        return await read_start(sandbox.stream_file(str(path)), size)
    except (NotFoundError, PermissionDeniedError, InvalidRequestError) as error:
        if error.code != "file_not_found":
            raise AgentError(error.detail) from error
        return b""


async def read_start(stream: AsyncGenerator[bytes, None], size: int) -> bytes:
    """Read at most `size` bytes from a stream, and close it."""
    data = bytearray()
    async with aclosing(stream):
        async for part in stream:
            data += part
            if len(data) >= size:
                break
    return bytes(data[:size])
