"""Starts a turn, runs the loop under the time limit, and turns every way of ending into a stored result."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from sandboxd import SandboxdError

from ..attachments import Attachment
from ..errors import AgentError, Stop, StorageError
from ..events import Finish, Notice
from ..history import entries, transcript
from ..history.conversation import WAITING_STATUSES
from ..prompt.system import note_changes, note_instructions, start_thread
from ..prompt.workspace import read_workspace
from ..results import RunResult
from .files import prompt_with, record_files, take_snapshot
from .loop import Loop
from .report import stop_report
from .state import Run
from .tool_calls import abandon_calls
from .updates import note_problems, note_session, take_steering, update_tools

LAST_SNAPSHOT_TIMEOUT = 5
PREVIEW_KEY = re.compile(r"[?&]sandboxd_key=[\w.-]+")

detach_event: ContextVar[asyncio.Event | None] = ContextVar("detach_event", default=None)
"""A server that shuts down sets this event, and then cancels its runs. See `is_detaching`."""


async def begin_turn(run: Run, prompt: str | None, attachments: Sequence[Attachment] = ()) -> None:
    """Read the workspace, bring the model up to date, and store the user's message.

    Without a prompt, the last turn continues. The start of a new turn is stored in one transaction.
    """
    definition, conversation = run.definition, run.conversation
    run.workspace = await read_workspace(run.sandbox_if_any, definition.skills, memory=definition.memory)
    if prompt is not None:
        await abandon_calls(run, "the user sent a new message instead.")
        turn = await _checkpoint(run, prompt)
        turn.attachments = [attachment.name for attachment in attachments]
        message = await prompt_with(run, prompt, attachments, len(conversation.turns) + 1)
        run.log.add(*await run.log.read_inbox(), turn)  # with messages that came too late for the last turn
    else:
        _check_open_calls(run)
    if conversation.system:
        if not definition.prepare_step:  # otherwise each step decides the instructions
            note_instructions(run.log, run.instructions)
        note_changes(run.log, run.environment, run.workspace)
    else:
        start_thread(run.log, run.instructions, run.environment, run.workspace, "start")
    update_tools(run)
    note_problems(run)
    await note_session(run, run.workspace.session)
    if prompt is not None:
        await run.log.save(message)
        await _append_transcript(run, "user", prompt)


async def _checkpoint(run: Run, prompt: str) -> entries.Turn:
    """Snapshot the sandbox for undo, and return the turn's first entry, even if the snapshot fails."""
    if not run.sandbox_if_any:
        return entries.Turn(prompt=prompt, sandbox_id="", snapshot=None, alone_since=None)
    info, snapshot = await run.sandbox.info(), None
    if run.definition.undo_window and info.persistent:
        try:
            snapshot = await take_snapshot(run, prompt, "turn", run.definition.undo_window)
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


async def run_turn(run: Run) -> RunResult[Any]:
    """Run the loop until the turn ends, and return the result. A subagent's time is its parent's to limit.

    A cancellation, an exception from the caller's code and an unexpected error are raised again after the end
    of the run is stored.
    """
    max_time, loop = run.budget.limits.max_time, Loop(run)
    try:
        while True:
            async with asyncio.timeout(None if run.is_subagent else run.budget.time_left) as deadline:
                output = await loop.until_answered()
                await run.log.save()
            end = await _complete(run)
            if not await take_steering(run):  # see `inbox.send` for why this comes after the end is stored
                break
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
    return _announce(run, end, run.conversation.answer or "", output)


async def _complete(run: Run) -> entries.End:
    """Store the end of a run that has an answer, unless an earlier run did."""
    conversation, answer = run.conversation, run.conversation.answer or ""
    if conversation.status == "completed":
        return next(entry for entry in reversed(conversation.entries) if entry.kind == "end")
    await _append_transcript(run, "assistant", answer)
    await record_files(run, end := entries.End(status="completed"), answer)
    await _store_end(run, end)
    return end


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
    keeps_calls_open = status in WAITING_STATUSES
    if not keeps_calls_open:
        run.pending.clear()
        try:
            await abandon_calls(run, f"the run ended first ({status}).")
        except (Exception, SystemExit) as error:  # from a hook; raised once the end is stored
            failure = None if isinstance(error, StorageError) else error
        run.log.add(entries.Note(text=f"Your last run was stopped before it finished. {detail}"))
    text = stop_report(run.conversation, status, detail)
    end = entries.End(status=status, detail=detail)
    if not keeps_calls_open:
        await _append_transcript(run, "assistant", text, status)
        with suppress(TimeoutError):  # the user may be waiting for the run to stop
            await asyncio.wait_for(record_files(run, end, ""), LAST_SNAPSHOT_TIMEOUT)
    await _store_end(run, end)
    result = _announce(run, end, text)
    if failure:
        raise failure
    return result


async def _store_end(run: Run, end: entries.End) -> None:
    end.seconds = run.budget.seconds
    try:
        await run.log.save(end)
    except StorageError as error:
        run.emit(Notice(str(error)))


def _announce(run: Run, end: entries.End, text: str, output: Any = None) -> RunResult[Any]:
    """Emit and return the run's result."""
    result = RunResult(
        status=end.status,
        text=text,
        output=output,
        detail=end.detail,
        conversation=run.conversation.id,
        rounds=run.budget.rounds,
        usage=run.budget.usage,
        sources=tuple(run.conversation.sources.values()),
        pending=tuple(run.pending),
        snapshot=end.snapshot,
        files=end.files,
    )
    run.emit(Finish(result))
    return result


async def _append_transcript(run: Run, role: str, text: str, status: str | None = None) -> None:
    """Append a message to the transcript in the sandbox, unless memory is off or this is a subagent."""
    if run.workspace.memory is not None and not run.is_subagent:
        text = PREVIEW_KEY.sub("", text)  # the sandbox holds no credentials
        try:
            await transcript.append(run.sandbox, run.workspace.transcript, run.root_id, role, text, status)
        except SandboxdError as error:
            run.emit(Notice(f"{transcript.FILE} was not written. {error.detail}"))
