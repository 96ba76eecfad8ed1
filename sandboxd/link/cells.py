"""The daemon's side of a cell: the kernel's output turned into events, within limits."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ..guest.protocol.wire import Json
from ..json_size import MAX_VALUES, count_values
from ..models import CodeDisplay, CodeEnd, CodeError, CodeOutput, CodeStart, Text
from .answers import parse

MAX_EVENT = 16 << 20
LEFT_OUT = (
    f"A result was left out, because it has over {MAX_EVENT >> 20} MiB or {MAX_VALUES:,} values, or is not "
    "valid. Write it to a file instead."
)


class _Started(BaseModel):
    type: Literal["start"]
    execution_count: int


class _Raised(CodeError):
    type: Literal["exception"]


class _Ended(BaseModel, allow_inf_nan=False):
    timed_out: bool
    duration: float
    died: Annotated[Text, Field(max_length=200)] | None


@cache
def bridge_source() -> str:
    return Path(__file__).with_name("kernel_bridge.py").read_text()


@cache
def _line_parser() -> TypeAdapter[_Started | _Raised | CodeOutput | CodeDisplay]:
    return TypeAdapter(Annotated[_Started | _Raised | CodeOutput | CodeDisplay, Field(discriminator="type")])


class Cell:
    """What is known of a cell so far. `lost` is the guest's first message: why the last kernel is gone."""

    def __init__(self, context: str, lost: bytes) -> None:
        self._context, self._was_lost = context, bool(lost)
        self._notices = []
        if lost:
            cause = lost[:200].decode(errors="replace")
            self._notices.append(f"The kernel was lost, because {cause}. This cell ran in a new kernel.")
        self._line: bytearray | None = bytearray()  # None while a line that is too long is skipped
        self._error: CodeError | None = None
        self._count: int | None = None

    def start(self) -> CodeStart:
        return CodeStart(notices=self._notices)

    def feed(self, data: bytes) -> Iterator[CodeOutput | CodeDisplay | None]:
        """Take a part of the bridge's output. Yields for each line its event, or None if it is no event."""
        position = 0
        while (end := data.find(b"\n", position)) >= 0:
            self._extend(data[position:end])
            line, self._line, position = self._line, bytearray(), end + 1
            yield self._parse(line)
        self._extend(data[position:])

    def end(self, reply: Json) -> CodeEnd:
        ended = parse(_Ended, reply)
        if ended.died:
            self._error = CodeError(name="KernelDied", value=f"The kernel ended: {ended.died}.", traceback="")
            self._notices.append(
                f"The kernel was lost, because {ended.died}. The next cell starts a new one."
            )
        return CodeEnd(
            context=self._context,
            error=self._error,
            execution_count=self._count,
            timed_out=ended.timed_out,
            kernel_lost=self._was_lost or bool(ended.died),
            truncated=LEFT_OUT in self._notices,
            notices=self._notices,
            duration=ended.duration,
        )

    def _extend(self, data: bytes) -> None:
        if self._line is not None:
            self._line += data
            self._line = self._line if len(self._line) <= MAX_EVENT else None

    def _parse(self, line: bytearray | None) -> CodeOutput | CodeDisplay | None:
        try:
            event = _line_parser().validate_json(line) if line and count_values(line) <= MAX_VALUES else None
        except ValidationError:
            event = None
        match event:
            case _Started():
                self._count = event.execution_count
            case _Raised():
                self._error = CodeError(name=event.name, value=event.value, traceback=event.traceback)
            case None:
                self._notices += [LEFT_OUT] * (LEFT_OUT not in self._notices)
            case _:
                return event
        return None
