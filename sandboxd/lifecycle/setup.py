"""`source` and `on_create`: run once, before anyone else may use the sandbox.

They are commands with fixed ids, so after a crash of the daemon the next wake joins them.
"""

import shlex
from collections.abc import Iterator
from contextlib import suppress

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..errors import CommandInterruptedError, InvalidRequestError, SandboxdError
from ..guest.protocol.wire import LinkLost
from ..link import Sealed, parse
from ..link.commands import Execution
from ..models import ExecRequest, ExecResult, Settings, Source
from .context import Context
from .delete import delete
from .sessions import Session, configure
from .snapshot import publish, save

TIMEOUT = 3600
SHOWN_OUTPUT = 4000


async def set_up(ctx: Context, row: SandboxRow) -> SandboxRow:
    """If a step fails, the sandbox is deleted. It holds nothing yet that could not be made again."""
    session = ctx.sessions[row.name]
    for step, script in _steps(session.settings):
        try:
            await _run(session, step, script)
        except (InvalidRequestError, CommandInterruptedError) as error:
            await delete(ctx, row, purge=True)
            detail = f"`{step}` did not succeed, so {row.name!r} was not created. {error.detail}"
            raise InvalidRequestError("setup_failed", detail) from error
    if session.settings.persistent:  # or a lost container would leave it blank for good
        row = await save(ctx, row, session, "setup", "differs", sealed=False)
    row = await ctx.db(sandboxes.advance, row, set_up=True, published=False)
    await configure(ctx.gateway, session.link, row, session.id)
    session.follow(row)
    return await publish(ctx, row)


async def cut_short(session: Session) -> None:
    """Without the lock, which the set-up holds."""
    for step, _ in _steps(session.settings):
        with suppress(SandboxdError, LinkLost, Sealed):
            await session.link.call("signal", id=_command_id(step), signal="SIGKILL")


async def _run(session: Session, step: str, script: str) -> None:
    request = ExecRequest(
        command=f"exec 2>&1; {script}", id=_command_id(step), timeout=TIMEOUT, max_output=SHOWN_OUTPUT
    )
    *_, last = [event async for event in Execution(request, follow=False).run(session.link)]
    result = parse(ExecResult, last.model_dump())
    if result.exit_code:
        how = f"It ran for over {TIMEOUT} s" if result.timed_out else f"Its exit code was {result.exit_code}"
        how += ", out of memory" * result.out_of_memory
        said = (result.stdout + result.stderr).strip()
        raise InvalidRequestError(
            "", " ".join([f"{how}.", *result.notices]) + (said and f" It said:\n{said}")
        )


def _steps(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings.source:
        yield "source", (_clone if settings.source.type == "git" else _unpack)(settings.source)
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
