"""Runs the tool calls of one reply: checks approval, orders them, and stores a result for each."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from ..errors import AgentError, Stop
from ..events import Preview, ToolEnd, ToolStart
from ..history import entries
from ..history.conversation import ToolUse
from ..hooks import Ask, Deny, ToolResult
from ..results import ToolCall
from .outcomes import INTERRUPTED, ApprovalPending, InvalidInput, Outcome, to_result
from .state import Invocation, Run

ABANDON_TIMEOUT = 10
DENIED = "Not run: the call was denied."
RESULT_LOST = Outcome("The call ran, but an error in the program lost its result.", is_error=True)


async def run_calls(run: Run) -> None:
    """Run the open calls of the last reply. Raises Stop if any must wait for approval.

    A call is stored as started before it runs, so that a later run never repeats it unknowingly. That save
    stores the reply too, so the reply needs a save of its own only if the caller's code may run first.
    """
    if run.definition.hooks.before_tool or any(tool.needs_approval for tool in run.tools.values()):
        await run.log.save()
    for batch in _batches(run):
        ready = [Invocation(run, use) for use in batch if await _admit(run, use)]
        new_calls = [invocation.call for invocation in ready if not invocation.started]
        await run.log.save(*(_progress(run, call, "started") for call in new_calls))
        try:
            async with asyncio.TaskGroup() as group:
                for invocation in ready:
                    group.create_task(_execute(invocation))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from failures.exceptions[0].__cause__
        if run.pending:
            raise Stop("needs_approval", f"{len(run.pending)} of the calls must be approved or denied first.")


async def abandon_calls(run: Run, why_not_run: str) -> None:
    """End the calls that have started, and give every open call a result, so the conversation can continue.

    If a hook raises for one call, the other calls still get their results before the error is raised.
    """

    async def abandon(use: ToolUse) -> None:
        if use.state != "started":
            return await _store_result(run, use.call, Outcome(f"Not run: {why_not_run}", is_error=True))
        outcome = INTERRUPTED
        if tool := run.tools.get(use.call.name):
            with suppress(TimeoutError):
                async with asyncio.timeout(ABANDON_TIMEOUT):
                    outcome = await tool._abandon(Invocation(run, use))
        return await _finish(run, use.call, outcome)

    for failure in await asyncio.gather(*map(abandon, run.conversation.open_calls), return_exceptions=True):
        if failure:
            raise failure


def _batches(run: Run) -> list[list[ToolUse]]:
    """Split the open calls, in order, into batches that run concurrently. A sequential call runs alone."""
    batches: list[list[ToolUse]] = []
    previous_alone = True
    for use in run.conversation.open_calls:
        tool = run.tools.get(use.call.name)
        alone = run.definition.sequential or bool(tool and tool.sequential)
        if alone or previous_alone:
            batches.append([])
        batches[-1].append(use)
        previous_alone = alone
    return batches


async def _admit(run: Run, use: ToolUse) -> bool:
    """Return whether a call may run now. If not, store its refusal or mark it as waiting for approval."""
    call, reply = use.call, run.conversation.reply
    offered = [name for name in run.tools if not reply or reply.allowed is None or name in reply.allowed]
    if call.name not in offered:
        message = f"There is no tool {call.name!r} now. You have: {', '.join(offered) or 'none'}."
        outcome = INTERRUPTED if use.state == "started" else Outcome(message, is_error=True)
        await _store_result(run, call, outcome)
        return False
    verdict = await _verdict(run, use)
    if isinstance(verdict, Deny):
        await _store_result(run, call, Outcome(f"{DENIED} {verdict.reason}".strip(), is_error=True))
    elif isinstance(verdict, Ask):
        run.pending.append(call)
        if use.state != "waiting":
            run.log.add(_progress(run, call, "waiting"))
    return verdict is None


async def _verdict(run: Run, use: ToolUse) -> Deny | Ask | None:
    """Decide whether a call is denied, must wait for approval, or may run (None)."""
    if use.state == "started":
        return None
    if use.state == "waiting":
        answer = run.approvals.get(use.call.id, Ask())
        if isinstance(answer, Deny | Ask):
            return answer
        return None if answer else Deny()
    return await ask_policy(run, use.call)


async def ask_policy(run: Run, call: ToolCall) -> Deny | Ask | None:
    """Put a call to the `before_tool` hook, and then to its tool's `needs_approval`."""
    if hook := run.definition.hooks.before_tool:
        verdict = await run.callbacks.call(hook, call, run.context)
        if not isinstance(verdict, Deny | Ask | None):
            raise AgentError(f"`before_tool` must return Deny(), Ask() or None, not {verdict!r:.100}.")
        if verdict:
            return verdict
    needs_approval = run.tools[call.name].needs_approval
    if callable(needs_approval):
        needs_approval = await run.callbacks.call(needs_approval, call, run.context)
    return Ask() if needs_approval else None


async def _execute(invocation: Invocation) -> None:
    run, call = invocation.run, invocation.call
    tool = run.tools[call.name]
    run.emit(ToolStart(call))
    try:
        outcome = await (tool._resume(invocation) if invocation.started else tool._run(invocation))
    except InvalidInput as error:
        outcome = Outcome(f"Not run. {error}.", is_error=True)
    except ApprovalPending as pending:
        run.pending += pending.calls
        return
    await _finish(run, call, outcome)


async def _finish(run: Run, call: ToolCall, outcome: Outcome) -> None:
    """Pass an outcome through the `after_tool` hook, and store it.

    If the hook fails, the output is not stored, because the hook may be there to redact it. For the same
    reason, a result that the hook changes loses its images.
    """
    if hook := run.definition.hooks.after_tool:
        try:
            result = ToolResult(outcome.text, outcome.is_error, outcome.exception)
            changed = await run.callbacks.call(hook, call, result, run.context)
            if not isinstance(changed, ToolResult | None):
                raise AgentError(f"`after_tool` must return a ToolResult or None, not {changed!r:.100}.")
        except (Exception, SystemExit):
            await _store_result(run, call, RESULT_LOST)
            raise
        if changed and changed != result:
            outcome = replace(outcome, summary="", output=changed.text, is_error=changed.is_error, media=())
    await _store_result(run, call, outcome)


async def _store_result(run: Run, call: ToolCall, outcome: Outcome) -> None:
    result = await to_result(outcome, call.id, run.sandbox_if_any, run.root_id)
    result.media = run.log.add_media(outcome.media)
    try:
        await run.log.save(result)
    finally:  # the result is in the conversation even if the wait for the database is cancelled
        run.emit(ToolEnd(call, result.text, result.summary, result.is_error, result.exit_code))
        for port, link in result.previews.items():
            run.emit(Preview(port, link))


def _progress(run: Run, call: ToolCall, state: Literal["waiting", "started"]) -> entries.Progress:
    session = run.conversation.facts.session
    return entries.Progress(call=call.id, state=state, at=datetime.now(UTC), session=session)
