"""Running commands, reading their logs, and sending them input and signals."""

import posixpath
import shlex
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field
from pydantic_core import to_json
from starlette.responses import Response

from ....errors import CommandInterruptedError, ConflictError, NotFoundError, from_problem
from ....models import MAX_OUTPUT, CommandInfo, CommandSummary, ExecRequest, OutputEvent, Path, StartEvent
from ....service import commands
from ...middleware.permissions import Rule
from ...streaming import FIRST_PING_SECONDS, NDJSON, KeptAlive, while_connected
from ...translation.calls import Base64, Body, json_reply
from ...translation.server import as_known
from ..calls import SESSION, Call, Query, Target, new_router
from ..errors import describe_error
from ..replies import Json, milliseconds
from ..settings import Duration

COMMAND = f"{SESSION}/cmd/{{command}}"
MAX_LISTED = 1000
# Linux's signals in the order of their numbers, which differ on other systems that the daemon runs on.
SIGNALS = """
    HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU
    URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS
""".split()  # noqa: SIM905

Lines = AsyncGenerator[bytes, None]

router = new_router()


class _Run(Body):
    command: Annotated[str, Field(min_length=1)]
    args: list[str] = []
    cwd: Path | None = None
    env: dict[str, str] = {}
    sudo: bool = False
    timeout: Duration | None = None
    attach_stdin: bool = False
    wait: bool = False
    logs: bool = False


class _Wait(Query):
    wait: bool = False


class _Signal(Body):
    signal: Annotated[int, Field(ge=1, le=len(SIGNALS))]


class _Input(Body):
    data: Base64 = b""
    offset: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    close: bool = False


class _Stream(KeptAlive):
    """An NDJSON response, which an empty line keeps alive. An error after its start is its last line."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines, NDJSON, b"\n", FIRST_PING_SECONDS)

    def last_part(self, error: Exception) -> bytes:
        if not self.started:
            raise error
        known = as_known(error)
        if isinstance(known, CommandInterruptedError):
            known = from_problem(410, "session_ended", known.detail)
        return _line({"stream": "error", "data": describe_error(known)})


@router.add("POST", f"{SESSION}/cmd", Target.OPEN_SESSION)
async def run_command(call: Call) -> Response:
    """Start a command. With `wait`, stream its start, its output if `logs`, and its end."""
    body = await call.body(_Run)
    follow, cwd = body.wait and body.logs, posixpath.normpath(posixpath.join(call.view.cwd, body.cwd or ""))
    request = ExecRequest(
        argv=[body.command, *body.args],
        cwd=cwd if body.cwd else None,
        env=body.env,
        user="root" if body.sudo else None,
        timeout=body.timeout and body.timeout / 1000,
        keep_stdin_open=body.attach_stdin,
        background=not follow,  # the guest stores more of such a command's output, for its logs
        max_output=MAX_OUTPUT,
    )

    def describe(start: StartEvent) -> Json:
        given = {"id": start.id, "name": body.command, "args": body.args, "cwd": cwd, "exitCode": None}
        return given | {"sessionId": call.view.session.id, "startedAt": milliseconds(datetime.now(UTC))}

    async def lines() -> Lines:
        async with aclosing(commands.execute(call.caller, call.name, request, follow=follow)) as events:
            async for event in events:
                if isinstance(event, StartEvent):
                    yield _line({"command": (command := describe(event))})
                    if not body.wait:
                        return
                elif isinstance(event, OutputEvent):
                    yield _output(event)
                elif isinstance(event, CommandInfo):
                    ended = event if follow else await _wait(call, event.id)
                    yield _line({"command": command | {"exitCode": ended.exit_code}})

    if body.wait:
        return _Stream(lines())
    return Response(b"".join([line async for line in lines()]), media_type="application/json")


@router.add("GET", f"{SESSION}/cmd", Target.OPEN_SESSION, Rule.READS)
async def list_commands(call: Call) -> Response:
    page = await commands.search(
        call.caller, call.name, None, MAX_LISTED, wake=False, state=None, background=None
    )
    own = [command for command in page.items if command.session == call.view.session.id]
    return json_reply({"commands": [_describe(call, command) for command in own]})


@router.add("GET", COMMAND, Target.OPEN_SESSION, Rule.READS)
async def read_command(call: Call) -> Response:
    if call.query(_Wait).wait:
        async with while_connected(call.request):
            command = await _wait(call, call.values["command"])
    else:
        command = await commands.get(call.caller, call.name, call.values["command"], "base64", wake=False)
    return json_reply({"command": _describe(call, command)})


@router.add("GET", f"{COMMAND}/logs", Target.OPEN_SESSION)
async def read_logs(call: Call) -> Response:
    """Stream all of a command's output from its start. The SDKs skip what they have had."""

    async def lines() -> Lines:
        events = commands.read_output(
            call.caller, call.name, call.values["command"], [0, 0], "utf-8", follow=True, rejoin=True
        )
        try:
            async with aclosing(events):
                async for event in events:
                    yield _output(event) if isinstance(event, OutputEvent) else b""
        except CommandInterruptedError as error:  # within one session, an unknown command was not lost
            raise error.__cause__ if isinstance(error.__cause__, NotFoundError) else error from None

    return _Stream(lines())


@router.add("POST", f"{COMMAND}/kill", Target.OPEN_SESSION)
async def kill_command(call: Call) -> Response:
    """Signal the command's process group. The SDKs' wrapper for other users passes a signal on by itself."""
    signal = f"SIG{SIGNALS[(await call.body(_Signal)).signal - 1]}"
    command_id, group_only = call.values["command"], signal != "SIGKILL"
    command = await commands.signal(call.caller, call.name, command_id, signal, group_only=group_only)
    return json_reply({"command": _describe(call, command)})


@router.add("POST", f"{COMMAND}/stdin", Target.OPEN_SESSION)
async def write_stdin(call: Call) -> Response:
    body, command_id = await call.body(_Input), call.values["command"]

    async def data() -> Lines:
        if body.data:
            yield body.data

    async with while_connected(call.request):
        written = await commands.write_stdin(
            call.caller, call.name, command_id, data(), body.offset, body.close
        )
    if written is None:
        raise ConflictError("guest_outdated", "This session began before an upgrade. Stop the sandbox once.")
    return json_reply({"bytesWritten": written})


async def _wait(call: Call, command_id: str) -> CommandInfo:
    command = await commands.wait(call.caller, call.name, command_id, "base64", None)
    if command.state != "finished":
        raise CommandInterruptedError("interrupted", "The command was cut off by the end of its session.")
    return command


def _describe(call: Call, command: CommandSummary) -> Json:
    name, *args = _split(command.command) or [""]
    return {
        "id": command.id,
        "name": name,
        "args": args,
        "cwd": command.cwd or call.view.cwd,
        "sessionId": command.session or call.view.session.id,
        "exitCode": command.exit_code,
        "startedAt": milliseconds(command.started_at),
    }


def _split(text: str) -> list[str]:
    """Recover the arguments from a command's stored text, which may have been cut inside quotes."""
    for closing_quote in ("", "'", '"'):
        with suppress(ValueError):
            return shlex.split(text + closing_quote)
    return [text]


def _output(event: OutputEvent) -> bytes:
    """Render output. A gap is an error, because the SDKs read files through logs and count characters."""
    if event.skipped:
        detail = f"{event.skipped} bytes of the command's {event.type} are no longer stored."
        raise ConflictError("output_dropped", f"{detail} Write large output to a file.")
    return _line({"stream": event.type, "data": event.data})


def _line(record: Json) -> bytes:
    return to_json(record) + b"\n"
