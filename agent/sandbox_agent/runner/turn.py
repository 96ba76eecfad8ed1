"""Starts a turn, runs the loop under the time limit, and turns every way of ending into a stored result."""

import asyncio
from contextvars import ContextVar
from typing import Any

from sandboxd import SandboxdError

from ..errors import AgentError, Stop, StorageError
from ..events import Finish, Notice
from ..history import entries, transcript
from ..prompt.system import note_changes, start_thread
from ..prompt.workspace import read_workspace
from ..results import RunResult
from .loop import Loop
from .report import stop_report
from .state import Run
from .tool_calls import abandon_calls
from .updates import note_problems, note_session, update_tools

detach_event: ContextVar[asyncio.Event | None] = ContextVar("detach_event", default=None)
"""A server that shuts down sets this event, and then cancels its runs. See `is_detaching`."""


async def begin_turn(run: Run, prompt: str | None) -> None:
    """Read the workspace, bring the model up to date, and store the user's message.

    Without a prompt, the last turn continues. The start of a new turn is stored in one transaction.
    """
    definition, conversation = run.definition, run.conversation
    run.workspace = await read_workspace(run.sandbox, definition.skills, memory=definition.memory)
    if prompt is not None:
        await abandon_calls(run, "the user sent a new message instead.")
        run.log.add(await _checkpoint(run, prompt))
    else:
        _check_open_calls(run)
    if conversation.system:
        note_changes(run.log, run.instructions, run.workspace)
    else:
        start_thread(run.log, run.instructions, run.workspace, "start")
    update_tools(run)
    note_problems(run)
    await note_session(run, run.workspace.session)
    if prompt is not None:
        await run.log.save(entries.Prompt(text=prompt))
        await _append_transcript(run, "user", prompt)


async def _checkpoint(run: Run, prompt: str) -> entries.Turn:
    """Snapshot the sandbox for undo, and return the turn's first entry, even if the snapshot fails."""
    info, snapshot = await run.sandbox.info(), None
    if run.definition.undo_window and info.persistent:
        try:
            snapshot = (await run.sandbox.snapshot(keep_for=run.definition.undo_window)).id
        except SandboxdError as error:
            run.emit(Notice(f"This turn cannot be undone, since its snapshot failed. {error.detail}"))
    alone_since = info.caller_since if info.caller == run.conversation.caller_name else None
    return entries.Turn(prompt=prompt, sandbox_id=info.id, snapshot=snapshot, alone_since=alone_since)


def _check_open_calls(run: Run) -> None:
    """Refuse to continue without an open call's tool: a subagent's work or an approval would be lost."""
    for use in run.conversation.open_calls:
        if use.state and use.call.name not in (*run.tools, "skill"):
            raise AgentError(
                f"The last turn is in a call of `{use.call.name}`, a tool that this run lacks. "
                "Turn it on again (`tools=`, or --tool), or give a new task."
            )


async def run_turn(run: Run, max_time: float | None) -> RunResult[Any]:
    """Run the loop until the turn ends, and return the result.

    A cancellation, an exception from the caller's code and an unexpected error are raised again after the end
    of the run is stored.
    """
    already_completed = run.conversation.status == "completed"
    try:
        async with asyncio.timeout(max_time) as deadline:
            output = await Loop(run).until_answered()
            await run.log.save()
    except Stop as stop:
        return await _end_early(run, stop.status, stop.detail)
    except (asyncio.CancelledError, SystemExit, KeyboardInterrupt):
        if not is_detaching():
            await _end_early(run, "interrupted", "The run was interrupted.")
        raise
    except Exception as error:
        if not run.callbacks.raised(error):
            if isinstance(error, StorageError):
                return await _end_early(run, "storage_error", f"{error}.")
            if deadline.expired():
                return await _end_early(run, "max_time", f"The limit of {max_time:g} s was reached.")
            if isinstance(error, SandboxdError):
                return await _end_early(run, "sandbox_error", error.detail)
        await _end_early(run, "error", f"{error!r} was raised.")
        raise
    answer = run.conversation.answer or ""
    if not already_completed:
        await _append_transcript(run, "assistant", answer)
    return await _finish(run, "completed", answer, output=output)


def is_detaching() -> bool:
    """Return whether a cancellation means to detach from the run, and not to end the turn.

    A detached run is left as if its process had been killed: its commands keep running, and the next process
    continues the turn.
    """
    event = detach_event.get()
    return event is not None and event.is_set()


async def _end_early(run: Run, status: str, detail: str) -> RunResult[Any]:
    """End a run that has no answer, with a report of what was done.

    Open calls are abandoned, unless the run waits for approval or for its sandbox. In those cases the next
    run resumes them.
    """
    failure = None
    keeps_calls_open = status in ("needs_approval", "sandbox_error")
    if not keeps_calls_open:
        run.pending.clear()
        try:
            await abandon_calls(run, f"the run ended first ({status}).")
        except (Exception, SystemExit) as error:  # from a hook; raised once the end is stored
            failure = None if isinstance(error, StorageError) else error
        run.log.add(entries.Note(text=f"Your last run was stopped before it finished. {detail}"))
    text = stop_report(run.conversation, status, detail)
    if not keeps_calls_open:
        await _append_transcript(run, "assistant", text, status)
    result = await _finish(run, status, text, detail=detail)
    if failure:
        raise failure
    return result


async def _finish(
    run: Run, status: str, text: str, detail: str | None = None, output: Any = None
) -> RunResult[Any]:
    """Store the end of the run, and emit and return its result."""
    try:
        await run.log.save(entries.End(status=status, detail=detail))
    except StorageError as error:
        run.emit(Notice(str(error)))
    result = RunResult(
        status=status,
        text=text,
        output=output,
        detail=detail,
        conversation=run.conversation.id,
        rounds=run.budget.rounds,
        usage=run.budget.usage,
        sources=tuple(run.conversation.sources.values()),
        pending=tuple(run.pending),
    )
    run.emit(Finish(result))
    return result


async def _append_transcript(run: Run, role: str, text: str, status: str | None = None) -> None:
    """Append a message to the transcript in the sandbox, unless memory is off or this is a subagent."""
    if run.definition.memory and run.root_id == run.conversation.id:
        try:
            await transcript.append(run.sandbox, run.root_id, role, text, status)
        except SandboxdError as error:
            run.emit(Notice(f"{transcript.FILE} was not written. {error.detail}"))
