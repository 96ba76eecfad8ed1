"""Models for running Python code in a kernel that keeps its variables."""

from typing import Annotated, Any, Literal

from pydantic import Field

from .base import Env, Name, Open, Path, Reply, Request, Seconds, Text, User

DEFAULT_CONTEXT = "default"
MAX_CODE = 1 << 20

MimeBundle = dict[str, Any]
"""One value in several forms, by MIME type. Images are base64 text."""


class CodeRequest(Request):
    """Runs Python code as one cell of an IPython kernel."""

    code: Annotated[Text, Field(max_length=MAX_CODE)]
    context: Name = DEFAULT_CONTEXT
    """The name of the kernel. Each context has its own variables, and is created at its first use."""
    env: Env = {}
    """Extra environment variables, for this cell only."""
    timeout: Seconds | None = 300
    """Seconds until the cell is interrupted. The kernel keeps its variables. Null means no limit."""


class CodeError(Reply):
    """The exception that ended a cell."""

    name: str
    """The exception's class, or `KernelDied` if the kernel ended during the cell."""
    value: str
    traceback: str


class CodeSummary(Reply, allow_inf_nan=False):
    """How a cell ended."""

    context: str
    error: CodeError | None
    execution_count: int | None
    """The cell's number in its kernel, from 1."""
    timed_out: bool
    kernel_lost: bool
    """Whether the variables of earlier cells are gone. `notices` says why."""
    truncated: bool
    """Whether part of the output or some results were left out."""
    notices: list[str]
    duration: float
    """How long the cell ran, in seconds."""


class CodeResult(CodeSummary):
    """The result of a cell that has ended."""

    stdout: str
    stderr: str
    results: list[MimeBundle]
    """What the cell displayed, and the value of its last expression, in the order in which they came."""


class CodeStart(Reply):
    """The first event of a streamed cell."""

    type: Literal["start"] = "start"
    notices: list[str]
    """Says if the kernel was lost since the last cell."""


class CodeOutput(Reply):
    """A piece of what a cell printed."""

    type: Literal["stdout", "stderr"]
    data: str


class CodeDisplay(Reply):
    """Something that a cell displayed, or the value of its last expression."""

    type: Literal["result"] = "result"
    data: MimeBundle
    is_value: bool
    """Whether this is the value of the last expression."""


class CodeEnd(CodeSummary):
    """The last event of a streamed cell."""

    type: Literal["end"] = "end"


CodeEvent = CodeStart | CodeOutput | CodeDisplay | CodeEnd


class ContextRequest(Request):
    """Creates a context whose kernel has its own directory or user."""

    cwd: Path | None = None
    user: User | None = None


class ContextInfo(Reply):
    """A context: a name with a kernel."""

    id: Name
    cwd: Text
    """The directory in which its kernel starts."""
    user: Text | None
    state: Open[Literal["idle", "busy", "stopped"]]
    """`stopped` means that it has no kernel. The next cell starts one."""
