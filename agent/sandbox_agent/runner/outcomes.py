"""The ways in which a tool call can end, and the conversion of an outcome to the result that is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sandboxd import AsyncSandbox, SandboxdError

from ..history import entries, transcript
from ..model.media import Media
from ..results import ToolCall

MAX_RESULT_BYTES = 16_000
MAX_SUMMARY = 2000


@dataclass(frozen=True)
class Outcome:
    """What a tool returns, before the `after_tool` hook sees it and long output is cut."""

    summary: str = ""
    """How the call ended, if the output does not tell. The model sees it in brackets after the output."""
    is_error: bool = False
    output: str = ""
    whole: bool = False
    """If true, the output is never cut."""
    exit_code: int | None = None
    exception: Exception | None = None
    handoff: str | None = None
    """The brief from which a fresh thread is to start."""
    media: Sequence[Media] = ()
    previews: Mapping[int, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.output, f"[{self.summary}]" if self.summary else ""]))


INTERRUPTED = Outcome(
    "The run was interrupted before this call's result came. It may have had some or all of its effect, "
    "and was not run again.",
    is_error=True,
)


class InvalidInput(Exception):
    """Raised by a tool whose call has input that does not fit the schema."""


class ApprovalPending(Exception):
    """Raised by the `task` tool to leave its call open, because its subagent's `calls` need approval."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        super().__init__()
        self.calls = calls


async def to_result(
    outcome: Outcome, call_id: str, sandbox: AsyncSandbox | None, root_id: str
) -> entries.Result:
    """Convert an outcome to the entry that is stored and sent to the model.

    Long output is written to a file in the sandbox, and the model gets its start, its end and the path.
    The cuts drop any partial character.
    """
    data, path = outcome.output.encode(errors="backslashreplace"), None
    summary = outcome.summary[:MAX_SUMMARY].encode(errors="backslashreplace").decode()
    if len(data) <= MAX_RESULT_BYTES or outcome.whole:
        shown = data.decode()
    else:
        where = "Ask for less at a time."
        try:
            if sandbox:
                await sandbox.write_file(path := transcript.output_path(root_id, call_id), data)
                where = f"The whole output is in {path}"
        except SandboxdError as error:
            path, where = None, f"It could not be saved to a file: {error.detail}"
        half = MAX_RESULT_BYTES // 2
        start, end = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
        shown = f"{start}\n[... {len(data) - 2 * half} bytes cut. {where} ...]\n{end}"
    text = replace(outcome, summary=summary, output=shown).text
    return entries.Result(
        call=call_id,
        text=text if text.strip() else "[No output.]",  # the API refuses an empty error
        summary=summary or ("Failed." if outcome.is_error else "Done."),
        is_error=outcome.is_error,
        exit_code=outcome.exit_code,
        path=path,
        handoff=outcome.handoff,
        previews=dict(outcome.previews),
    )
