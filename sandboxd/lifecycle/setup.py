"""Running a new sandbox's `source` and `on_create`, once, before anyone else may use it.

The steps are commands with fixed ids. So if the daemon crashes, the next wake joins them and runs none twice.
"""

import shlex
from collections.abc import Iterator
from contextlib import suppress

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import CommandInterruptedError, InvalidRequestError, SandboxdError
from ..link import LinkLost, Sealed, parse
from ..link.commands import Execution
from ..models import ExecRequest, ExecResult, Settings, Source
from .context import Context
from .delete import delete
from .handshake import configure
from .publish import publish
from .sessions import Session
from .snapshot import save

TIMEOUT = 3600
SHOWN_OUTPUT = 4000


async def run_setup(ctx: Context, row: SandboxRow) -> SandboxRow:
    """Run the steps. If one fails, the sandbox is deleted: it has nothing yet that cannot be made again."""
    session = ctx.sessions[row.name]
    for step, script in _steps(session.settings):
        if (failure := await _run_step(session, step, script)) is not None:
            await delete(ctx, row, purge=True, reason="not_created")
            detail = f"`{step}` did not succeed, so {row.name!r} was not created. {failure}"
            raise InvalidRequestError("setup_failed", detail)
    if session.settings.persistent:  # or a lost container would leave the sandbox without its set-up
        row = await save(ctx, row, session, "setup", "if_changed", sealed=False)
    row = await ctx.db(sandboxes.update_row, row, set_up=True, published=False)
    await configure(ctx.gateway, session.link, row, session.id)
    session.update_from(row)
    return await publish(ctx, row)


async def kill_setup(session: Session) -> None:
    """Kill the step that is running. This does not take the lock, which the set-up holds."""
    for step, _ in _steps(session.settings):
        with suppress(SandboxdError, LinkLost, Sealed):
            await session.link.call("signal", id=_command_id(step), signal="SIGKILL")


async def _run_step(session: Session, step: str, script: str) -> str | None:
    """Run a step. Returns why it failed, or None if it succeeded."""
    request = ExecRequest(
        command=f"exec 2>&1; {script}", id=_command_id(step), timeout=TIMEOUT, max_output=SHOWN_OUTPUT
    )
    try:
        *_, last = [event async for event in Execution(request, follow=False).run(session.link)]
    except (InvalidRequestError, CommandInterruptedError) as error:
        return error.detail
    result = parse(ExecResult, last.model_dump())
    if not result.exit_code:
        return None
    cause = f"It ran for over {TIMEOUT} s" if result.timed_out else f"Its exit code was {result.exit_code}"
    cause += ", out of memory." if result.out_of_memory else "."
    output = (result.stdout + result.stderr).strip()
    return " ".join([cause, *result.notices]) + (f" It said:\n{output}" if output else "")


def _steps(settings: Settings) -> Iterator[tuple[str, str]]:
    if source := settings.source:
        yield "source", _clone(source) if source.type == "git" else _unpack(source)
    if settings.on_create:
        yield "on_create", settings.on_create


def _command_id(step: str) -> str:
    return f"sandboxd-{step}"


def _clone(source: Source) -> str:
    url, path = shlex.quote(source.url), shlex.quote(source.path)
    depth = f"--depth {source.depth}" if source.depth else ""
    script = "set -e; export GIT_TERMINAL_PROMPT=0; "
    if not source.revision:
        return f"{script}git clone -q {depth} -- {url} {path}"
    # A clone takes a branch or a tag by name. Any other revision may need a fetch of its own.
    revision = shlex.quote(source.revision)
    return f"""{script}git clone -q {depth} -b {revision} -- {url} {path} 2>/dev/null && exit
        git clone -q {depth} -- {url} {path}; cd -- {path}
        git checkout -q {revision} -- 2>/dev/null && exit
        git fetch -q {depth} origin {revision}; git checkout -q FETCH_HEAD"""


def _unpack(source: Source) -> str:
    url, path = shlex.quote(source.url), shlex.quote(source.path)
    strip = f"--strip-components={source.strip_components}" if source.strip_components else ""
    return f"""set -e; file=$(mktemp); trap 'rm -f "$file"' EXIT
        if command -v curl >/dev/null; then curl -fsSLg -o "$file" {url}; else wget -qO "$file" {url}; fi
        z=; gzip -t < "$file" 2>/dev/null && z=z  # busybox's tar has to be told
        mkdir -p -- {path}; cd -- {path}; tar -x${{z}}f "$file" {strip}"""
