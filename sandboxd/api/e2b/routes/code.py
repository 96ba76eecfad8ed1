"""The server behind `e2b-code-interpreter`: running cells, and their contexts."""

import json
import time
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel
from starlette.responses import Response

from ....errors import UnavailableError
from ....models import (
    CodeDisplay,
    CodeEnd,
    CodeEvent,
    CodeRequest,
    CodeStart,
    ContextInfo,
    ContextRequest,
    Name,
)
from ....models.code import DEFAULT_CONTEXT
from ....names import check_name
from ....service import code
from ...streaming import NDJSON, Streamed
from ...translation.calls import json_reply
from ..calls import Call, Style, from_home, new_router, no_content

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}

router = new_router()


def _only_python(language: str) -> str:
    if language.lower() != "python":
        raise ValueError(
            "only Python is supported. For bash, begin the cell with %%bash, or use `commands.run`"
        )
    return language


class _InPython(BaseModel, extra="forbid"):
    language: Annotated[str, AfterValidator(_only_python)] | None = None


class _Execute(_InPython):
    code: str
    context_id: Name | None = None
    env_vars: dict[str, str] | None = None


class _NewContext(_InPython):
    cwd: str | None = None


@router.add("POST", "/execute", Style.HTTP)
async def run_code(call: Call) -> Response:
    """Run a cell. The SDK ends it by disconnecting after a silence, so this stream has no keep-alives."""
    body = await call.body(_Execute)
    context = body.context_id or DEFAULT_CONTEXT
    request = CodeRequest(code=body.code, context=context, env=body.env_vars or {}, timeout=None)

    events = code.stream(call.caller, call.name, request, must_exist=context != DEFAULT_CONTEXT)
    return Streamed(_lines(events), NDJSON)


@router.add("POST", "/contexts", Style.CONTEXTS)
async def create_context(call: Call) -> Response:
    cwd = (await call.body(_NewContext)).cwd
    request = ContextRequest(cwd=from_home(cwd, None) if cwd else None)
    return json_reply(_describe(await code.open_context(call.caller, call.name, str(uuid.uuid4()), request)))


@router.add("GET", "/contexts", Style.CONTEXTS)
async def list_contexts(call: Call) -> Response:
    return json_reply([_describe(info) for info in (await code.list_contexts(call.caller, call.name)).items])


@router.add("POST", "/contexts/{context}/restart", Style.CONTEXTS)
async def restart_context(call: Call) -> Response:
    await code.restart_context(call.caller, call.name, check_name(call.values["context"], "context id"))
    return no_content()


@router.add("DELETE", "/contexts/{context}", Style.CONTEXTS)
async def delete_context(call: Call) -> Response:
    await code.delete_context(call.caller, call.name, check_name(call.values["context"], "context id"))
    return no_content()


async def _lines(events: code.Events) -> AsyncGenerator[bytes, None]:
    """Translate a cell's events. Notices go to stderr, since E2B has no other place for them."""
    told: int | None = None
    try:
        async with aclosing(events):
            async for event in events:
                if isinstance(event, CodeStart | CodeEnd):
                    yield _encode(_output("stderr", f"sandboxd: {text}\n") for text in event.notices[told:])
                    told = len(event.notices)
                yield _encode(_translate(event))
    except UnavailableError as error:
        if told is None:
            raise
        yield _encode([{"type": "error", "name": "CellInterrupted", "value": error.detail, "traceback": ""}])


def _encode(messages: Iterable[dict[str, Any]]) -> bytes:
    """Write lines of ASCII, since the SDK also ends lines at characters such as U+2028."""
    return "".join(f"{json.dumps(message)}\n" for message in messages).encode()


def _translate(event: CodeEvent) -> Iterator[dict[str, Any]]:
    if isinstance(event, CodeDisplay):
        known = {FORMATS[mime]: value for mime, value in event.data.items() if mime in FORMATS}
        extra = {mime: value for mime, value in event.data.items() if mime not in FORMATS}
        yield {"type": "result", "is_main_result": event.is_value, "extra": extra, **known}
    elif isinstance(event, CodeEnd):
        if event.error:
            yield {"type": "error", **dict(event.error)}
        yield {"type": "number_of_executions", "execution_count": event.execution_count}
    elif not isinstance(event, CodeStart):
        yield _output(event.type, event.data)


def _output(stream: str, text: str) -> dict[str, Any]:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def _describe(info: ContextInfo) -> dict[str, str]:
    return {"id": info.id, "language": "python", "cwd": info.cwd}
