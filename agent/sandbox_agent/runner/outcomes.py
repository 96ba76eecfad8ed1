"""From what a tool gave to what the model gets. Long output goes to a file, and only its ends are sent."""

from dataclasses import replace

from sandboxd import SandboxdError

from ..history import entries, transcript
from ..tools.base import MAX_RESULT_BYTES, Invocation, Outcome

MAX_SUMMARY = 2000


async def to_result(invocation: Invocation, outcome: Outcome) -> entries.Result:
    data, path = outcome.output.encode(errors="backslashreplace"), None
    summary = outcome.summary[:MAX_SUMMARY].encode(errors="backslashreplace").decode()
    if len(data) <= MAX_RESULT_BYTES or outcome.whole:
        shown = data.decode()
    else:
        path = transcript.output_path(invocation.run.root, invocation.id)
        try:
            await invocation.run.sandbox.write_file(path, data)
            where = f"The whole output is in {path}"
        except SandboxdError as error:
            path, where = None, f"It could not be saved to a file: {error.detail}"
        half = MAX_RESULT_BYTES // 2
        start, end = (
            part.decode(errors="ignore") for part in (data[:half], data[-half:])
        )  # whole characters
        shown = f"{start}\n[... {len(data) - 2 * half} bytes cut. {where} ...]\n{end}"
    text = replace(outcome, summary=summary, output=shown).text
    return entries.Result(
        call=invocation.id,
        text=text if text.strip() else "[No output.]",  # the API refuses an empty error
        summary=summary or ("Failed." if outcome.is_error else "Done."),
        is_error=outcome.is_error,
        exit_code=outcome.exit_code,
        path=path,
        handoff=outcome.handoff,
    )
