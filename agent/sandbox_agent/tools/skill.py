"""The `skill` tool, which gives the model a skill's instructions."""

import asyncio
import hashlib
import stat
from pathlib import Path

from sandboxd import AsyncSandbox, SandboxdError

from ..context import RunContext
from ..history.entries import Json
from ..runner.outcomes import Outcome
from ..runner.state import Invocation, Tool
from .inputs import Input, define_tool, parse_input

COPIES_DIR = "/tmp/agent-skills"
MAX_FILES = 1000


class _Input(Input):
    name: str


class LoadSkill(Tool[RunContext]):
    name = "skill"
    _idempotent = True

    def _definition(self) -> Json:
        return define_tool(self.name, "Load the instructions of one of your skills.", _Input)

    async def _run(self, invocation: Invocation) -> Outcome:
        parsed = parse_input(invocation.call, _Input)
        skills, sandbox = invocation.run.workspace.skills, invocation.run.sandbox_if_any
        if not (skill := skills.get(parsed.name)):
            known = ", ".join(skills)
            return Outcome(f"There is no skill {parsed.name!r}. You have: {known}.", is_error=True)
        try:
            folder = skill.folder if skill.in_sandbox else None
            if sandbox and not folder:
                folder = await _copy_to_sandbox(Path(skill.folder), sandbox)
            where = f" Its files are in {folder}." if folder else ""
        except (OSError, SandboxdError) as error:
            where = f" Its files could not be copied to the sandbox: {error}"
        return Outcome(f"Loaded the skill {skill.name}.{where}", output=skill.body, whole=True)


async def _copy_to_sandbox(folder: Path, sandbox: AsyncSandbox) -> str | None:
    """Copy a skill's folder to where bash can reach it. Returns the path, or None if it has only SKILL.md."""
    files = await asyncio.to_thread(_list_files, folder)
    if len(files) < 2:
        return None
    target = f"{COPIES_DIR}/{hashlib.sha256(bytes(folder)).hexdigest()[:8]}/{folder.name}"
    for path in files:
        with path.open("rb") as file:
            mode = 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
            await sandbox.write_file(f"{target}/{path.relative_to(folder).as_posix()}", file, mode=mode)
    return target


def _list_files(folder: Path) -> list[Path]:
    """List a folder's files. Skip hidden ones, such as .env, and symlinks, which may lead out of it."""
    files: list[Path] = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.is_symlink():
            continue
        if path.is_dir():
            files += _list_files(path)
        elif path.is_file():
            files.append(path)
        if len(files) > MAX_FILES:
            raise OSError(f"there are over {MAX_FILES}.")
    return files
