"""The service `process.Process`: commands and PTYs, which E2B selects by pid."""

import base64
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter
from starlette.responses import Response

from ....errors import InvalidRequestError, from_problem
from ....models import (
    CommandInfo,
    ExecRequest,
    OutputEvent,
    StartEvent,
    TerminalInfo,
    TerminalRequest,
    TerminalSize,
)
from ....service import commands, processes, terminals
from ....service.processes import Process
from ...translation.calls import Base64, Body, Refused, json_reply
from ..calls import Call, Style, from_home, new_router
from ..rpc import Messages, StreamReply, read_message, read_messages

KEEP_ALIVE: object = {"event": {"keepalive": {}}}
SIGNALS = {"SIGNAL_SIGTERM": "SIGTERM", "SIGNAL_SIGKILL": "SIGKILL"}

router = new_router()
_MILLISECONDS = TypeAdapter(Annotated[int, Field(ge=0)])


class _Config(Body):
    cmd: str
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str = ""


class _Pty(Body):
    size: TerminalSize = TerminalSize()


class _Start(Body):
    process: _Config
    pty: _Pty | None = None
    stdin: bool = True
    tag: Refused = None


class _Selector(Body):
    pid: int = 0
    tag: Refused = None


class _Selection(Body):
    process: _Selector


class _Update(_Selection):
    pty: _Pty


class _Signal(_Selection):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"]


class _Input(Body):
    stdin: Base64 | None = None
    pty: Base64 | None = None


class _Data(Body):
    input: _Input


class _SendInput(_Selection, _Data):
    pass


class _StreamedInput(Body):
    start: _Selection | None = None
    data: _Data | None = None
    keepalive: Body | None = None


@router.add("POST", "/process.Process/Start", Style.STREAM)
async def start_process(call: Call) -> Response:
    """Start a command or a PTY. As on E2B, the call's timeout also kills a command."""
    body, user = await read_message(call, _Start), call.user
    config = body.process
    cwd = from_home(config.cwd, user) if config.cwd or user else None
    launch: dict[str, Any] = {
        "argv": [config.cmd, *config.args],
        "env": config.envs,
        "cwd": cwd,
        "user": user,
    }
    if body.pty:
        request = TerminalRequest(**launch, **dict(body.pty.size))
        terminal = await terminals.start(call.caller, call.name, f"e2b-{uuid.uuid4().hex[:12]}", request)
        return StreamReply(_terminal_events(call, terminal.id, terminal.pid or 0, 0), KEEP_ALIVE)
    timeout = _MILLISECONDS.validate_python(call.request.headers.get("connect-timeout-ms", 0)) / 1000
    command = ExecRequest(**launch, keep_stdin_open=body.stdin, timeout=timeout or None, encoding="base64")
    return StreamReply(
        _command_events(commands.execute(call.caller, call.name, command, follow=True)), KEEP_ALIVE
    )


@router.add("POST", "/process.Process/Connect", Style.STREAM)
async def connect_process(call: Call) -> Response:
    """Stream what a running process writes from now on."""
    process = await _find(call, await read_message(call, _Selection))
    if process.kind == "terminal":
        return StreamReply(_terminal_events(call, process.id, process.pid, process.offsets[0]), KEEP_ALIVE)
    since = [process.offsets[0], process.offsets[-1]]
    events = commands.read_output(
        call.caller, call.name, process.id, since, "base64", follow=True, rejoin=True
    )
    return StreamReply(_command_events(events, process.pid), KEEP_ALIVE)


@router.add("POST", "/process.Process/List", Style.UNARY)
async def list_processes(call: Call) -> Response:
    items = [
        {
            "pid": each.pid,
            "config": {"cmd": each.argv[0], "args": each.argv[1:], "envs": each.env, "cwd": each.cwd},
        }
        for each in await processes.search(call.caller, call.name)
    ]
    return json_reply({"processes": items})


@router.add("POST", "/process.Process/Update", Style.UNARY)
async def resize_pty(call: Call) -> Response:
    body = await call.body(_Update)
    process = _require(await _find(call, body), "terminal")
    await terminals.write(call.caller, call.name, process.id, body.pty.size)
    return json_reply({})


@router.add("POST", "/process.Process/SendSignal", Style.UNARY)
async def signal_process(call: Call) -> Response:
    body = await call.body(_Signal)
    if (process := await _find(call, body)).kind == "terminal":
        await terminals.close(call.caller, call.name, process.id)
    else:
        await commands.signal(call.caller, call.name, process.id, SIGNALS[body.signal])
    return json_reply({})


@router.add("POST", "/process.Process/SendInput", Style.UNARY)
async def send_input(call: Call) -> Response:
    body = await call.body(_SendInput)
    await _write(call, await _find(call, body), body.input)
    return json_reply({})


@router.add("POST", "/process.Process/StreamInput", Style.STREAM)
async def stream_input(call: Call) -> Response:
    process = None
    async for message in read_messages(call, _StreamedInput):
        if message.start:
            process = await _find(call, message.start)
        elif not process:
            raise InvalidRequestError("invalid_request", "The first message must be `start`.")
        elif message.data:
            await _write(call, process, message.data.input)
    return StreamReply(_only({}), {})


@router.add("POST", "/process.Process/CloseStdin", Style.UNARY)
async def close_stdin(call: Call) -> Response:
    process = _require(await _find(call, await call.body(_Selection)), "command")
    await commands.write_stdin(call.caller, call.name, process.id, _only(b""), None, close=True)
    return json_reply({})


async def _find(call: Call, selection: _Selection) -> Process:
    return await processes.get(call.caller, call.name, selection.process.pid)


def _require(process: Process, kind: str) -> Process:
    if process.kind != kind:
        detail = f"The process {process.pid} is a {process.kind}, and this call is for a {kind}."
        raise InvalidRequestError("invalid_request", detail)
    return process


async def _write(call: Call, process: Process, data: _Input) -> None:
    if data.pty is not None:
        await terminals.write(call.caller, call.name, _require(process, "terminal").id, data.pty)
    elif data.stdin is not None:
        command_id = _require(process, "command").id
        await commands.write_stdin(call.caller, call.name, command_id, _only(data.stdin), None, close=False)


async def _only(item: Any) -> AsyncGenerator[Any, None]:
    yield item


async def _command_events(events: commands.Events, pid: int = 0) -> Messages:
    async with aclosing(events):
        async for event in events:
            if isinstance(event, StartEvent):
                yield {"event": {"start": {"pid": event.pid or pid}}}
            elif isinstance(event, OutputEvent):
                yield {"event": {"data": {event.type: event.data}}}
            elif isinstance(event, CommandInfo):
                if event.timed_out:
                    raise from_problem(504, "timed_out", "The command was killed at its timeout")
                causes = ["The sandbox ran out of memory."] * event.out_of_memory + event.notices
                yield _end(event.exit_code or 0, causes)


async def _terminal_events(call: Call, terminal_id: str, pid: int, offset: int) -> Messages:
    async with aclosing(terminals.attach(call.caller, call.name, terminal_id, offset, None)) as output:
        await anext(output)
        yield {"event": {"start": {"pid": pid}}}
        async for item in output:
            if isinstance(item, TerminalInfo):
                yield _end(item.exit_code or 0, [])
            elif item[1]:
                yield {"event": {"data": {"pty": base64.b64encode(item[1])}}}


def _end(exit_code: int, causes: list[str]) -> object:
    status = f"exit status {exit_code}"
    error = {"error": ". ".join([status, " ".join(causes)]) if causes else status} if exit_code else {}
    return {"event": {"end": {"exitCode": exit_code, "exited": True, "status": status} | error}}
