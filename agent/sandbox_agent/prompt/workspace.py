"""Reads what the model is told of its sandbox: the system, the memory file, AGENTS.md and skills."""

import asyncio
import codecs
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import PurePosixPath

from sandboxd import (
    AsyncSandbox,
    CommandFailedError,
    DiskFullError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    SandboxInfo,
)

from ..errors import AgentError
from ..history.transcript import FIND_FILE, FOLDER
from .skills import MAX_SKILL, Skill, parse

MEMORY_FILE = "memories.md"
MAX_TEXT = 64 << 10
MAX_SKILLS = 200
NOBODY = 65534
UNREADABLE_MEMORY = "[It could not be loaded. Look at it and mend it before you write to it.]"
COMMAND = files(__package__).joinpath("sandbox.sh").read_text()


def _any_case(name: str) -> str:
    return re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].upper()}{letter[0].lower()}]", name)


# Prints pairs of a key and a value. It needs nothing but a shell.
SURVEY = rf"""
say() {{ printf '%s\0%s\0' "$1" "$2"; }}
each() {{ key=$1; shift; for file; do [ -e "$file" ] && say $key "$file"; done; }}
say home "$PWD"; say user "$USER"; say machine "$(uname -m 2> /dev/null)"
[ -r /etc/os-release ] && say system "$(. /etc/os-release; echo "$PRETTY_NAME")"
[ -w {FOLDER} ] && say has_folder yes
if command=$(command -v sandbox); then {{ read -r _; read -r line; }} < "$command"; say command "$line"; fi
while read -r key id _; do case $key in Uid:|Gid:) say $key $id; esac; done < /proc/$$/status
{FIND_FILE}
say transcript "$transcript"; say path "$PATH"; say sudo "$(command -v sudo)"; here=${{PWD%/}}
each memory {FOLDER}/{_any_case(MEMORY_FILE)} "$here"/{_any_case(MEMORY_FILE)}
each project "$here"/{_any_case("agents.md")} "$here"/{_any_case("claude.md")} "$here"/.claude/CLAUDE.md
for folder in "$here" "$here"/.agents "$here"/.claude ~/.agents ~/.claude; do
    each skill "$folder"/skills/*/{_any_case("skill.md")}
done
"""


@dataclass
class Workspace:
    """What a sandbox held when it was read, and in which session that was. It is empty without a sandbox."""

    info: SandboxInfo | None = None
    home: str = "/"
    """The working directory."""
    session: str = ""
    system: str = ""
    user: str = ""
    ids: tuple[int, int] = (NOBODY, NOBODY)
    """The uid and gid of that user."""
    transcript: str = ""
    memory_path: str = f"{FOLDER}/{MEMORY_FILE}"
    memory: str | None = None
    """The text of the memory file, or None if the agent's memory is turned off."""
    project: str = ""
    """AGENTS.md or CLAUDE.md, with its path."""
    has_command: bool = False
    """Whether our `sandbox` command is installed."""
    skills: dict[str, Skill] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """A message for each file that did not load. Both the user and the model are told: either can fix it."""


async def read_workspace(
    sandbox: AsyncSandbox | None, skills: Mapping[str, Skill], *, memory: bool
) -> Workspace:
    """Read a sandbox, and add its skills to the agent's own `skills`. This wakes it, and sets it up once."""
    if not sandbox:
        return Workspace(skills=dict(skills))
    survey, found = await sandbox.exec(SURVEY, timeout=60, internal=True), defaultdict(list)
    words = survey.stdout.split("\0")
    for key, value in zip(words[::2], words[1::2], strict=False):
        found[key].append(value)
    first = defaultdict(str, {key: values[0] for key, values in found.items()})
    workspace = Workspace(await sandbox.info(), first["home"], survey.session or "", skills=dict(skills))
    workspace.system = ", ".join(filter(None, [first["system"][:100] or "Linux", first["machine"][:20]]))
    has_sudo = first["sudo"] and first["Uid:"] != "0"
    workspace.user = first["user"][:100] + (", who has sudo" if has_sudo else "")
    with suppress(ValueError):
        workspace.ids = int(first["Uid:"]), int(first["Gid:"])
    workspace.transcript = first["transcript"]
    await _set_up(sandbox, workspace, first)
    if memory:
        await _read_memory(sandbox, workspace, list(dict.fromkeys(found["memory"])))
    if (path := first["project"]) and (text := await _read_text(sandbox, workspace, path)):
        workspace.project = f"{path} says:\n<project_instructions>\n{text}\n</project_instructions>"
    await _read_skills(sandbox, workspace, list(dict.fromkeys(found["skill"])))
    return workspace


async def _set_up(sandbox: AsyncSandbox, workspace: Workspace, found: Mapping[str, str]) -> None:
    """Make the agent's folder, and install the `sandbox` command, unless that name is another program's."""
    version = COMMAND.splitlines()[1]
    is_foreign = "command" in found and not found["command"].startswith(version.partition(",")[0])
    folders = [folder for folder in found["path"].split(":") if folder.startswith("/")]
    folder = "/usr/local/bin" if "/usr/local/bin" in folders or not folders else folders[-1]
    try:
        if not found["has_folder"]:
            owner = ":".join(map(str, workspace.ids))
            script = f"mkdir -p {FOLDER} && chown {owner} {FOLDER}"
            (await sandbox.exec(script, user="0", timeout=60, internal=True)).check()
        if is_foreign:
            workspace.problems.append(
                "Another program is named `sandbox`, so the agent's own is not installed."
            )
        elif found["command"] != version:
            await sandbox.write_file(f"{folder}/sandbox", COMMAND, mode=0o755, user="0")
        workspace.has_command = not is_foreign
    except (CommandFailedError, PermissionDeniedError, InvalidRequestError, DiskFullError) as error:
        workspace.problems.append(f"The agent's folder or its `sandbox` command could not be set up: {error}")


async def _read_memory(sandbox: AsyncSandbox, workspace: Workspace, paths: list[str]) -> None:
    """Read the first memory file. One in the working directory is from version 0.1, or the user's."""
    workspace.memory = ""
    if paths:
        workspace.memory_path, *others = paths
        workspace.problems += [
            f"{path} is not read, because {paths[0]} is the memory file." for path in others
        ]
        text = await _read_text(sandbox, workspace, paths[0])
        workspace.memory = UNREADABLE_MEMORY if text is None else text


async def _read_text(sandbox: AsyncSandbox, workspace: Workspace, path: str) -> str | None:
    """Read as much of a text file as can be read, and note what is wrong with it."""
    try:
        data = await _read_file(sandbox, path, MAX_TEXT + 1)
    except AgentError as error:
        workspace.problems.append(str(error))
        return None
    if b"\0" in data:
        workspace.problems.append(f"{path} is not UTF-8 text, and may be UTF-16. Save it as UTF-8.")
        return None
    if is_cut := len(data) > MAX_TEXT:
        workspace.problems.append(f"{path} is over {MAX_TEXT >> 10} KiB, so only its start is shown.")
    text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode(data[:MAX_TEXT], final=not is_cut)
    if "\ufffd" in text and "\ufffd".encode() not in data:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        workspace.problems.append(f"{path} is not UTF-8 text (line {line}), so some characters are lost.")
    return re.sub(r"\r\n?", "\n", text).strip()


async def _read_skills(sandbox: AsyncSandbox, workspace: Workspace, paths: list[str]) -> None:
    async def read(path: str) -> Skill | str:
        try:
            return parse(PurePosixPath(path), await _read_file(sandbox, path, MAX_SKILL + 1), in_sandbox=True)
        except AgentError as error:
            return str(error)

    if len(paths) > MAX_SKILLS:
        workspace.problems.append(f"The sandbox has over {MAX_SKILLS} skills. The rest are left out.")
    for skill in await asyncio.gather(*map(read, paths[:MAX_SKILLS])):
        if isinstance(skill, str):
            workspace.problems.append(skill)
        elif workspace.skills.setdefault(skill.name, skill).body != skill.body:  # a copy is no clash
            workspace.problems.append(f"{skill.folder} is left out: another skill is named {skill.name!r}.")


async def _read_file(sandbox: AsyncSandbox, path: str, size: int) -> bytes:
    """Read at most `size` bytes of a file."""
    try:
        return await read_start(sandbox.stream_file(path), size)
    except (NotFoundError, PermissionDeniedError, InvalidRequestError) as error:
        raise AgentError(error.detail) from error


async def read_start(stream: AsyncGenerator[bytes, None], size: int) -> bytes:
    """Read at most `size` bytes from a stream, and close it."""
    data = bytearray()
    async with aclosing(stream):
        async for part in stream:
            data += part
            if len(data) >= size:
                break
    return bytes(data[:size])
