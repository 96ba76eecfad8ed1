"""The calls of one reply: approval, order, and a stored result for each, whatever happens."""

import asyncio
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal

from ..errors import AgentError, Stop
from ..events import ToolEnd, ToolStart
from ..history import entries
from ..history.conversation import ToolUse
from ..hooks import Ask, Deny, ToolResult
from ..tools.base import INTERRUPTED, ApprovalPending, Invocation, Outcome, Tool
from .outcomes import to_result
from .state import Run

ABANDON_TIMEOUT = 10
DENIED = "Not run: the call was denied."


async def run_calls(run: Run) -> None:
    if _has_hooks(run):
        await run.log.save()
    for batch in _batches(run):
        ready = [(use, tool) for use in batch if (tool := await _admit(run, use))]
        invocations = [
            (Invocation(use.call, run, use.progress if use.state == "started" else None), tool)
            for use, tool in ready
        ]
        await run.log.save(*(_progress(run, use, "started") for use, _ in ready if use.state != "started"))
        await _run_concurrently(_execute(invocation, tool) for invocation, tool in invocations)
        if run.pending:
            raise Stop("needs_approval", f"{len(run.pending)} of the calls must be approved or denied first.")


async def abandon_calls(run: Run, why_not_run: str) -> None:
    """End what has started, and give every open call a result, so that the conversation can go on."""

    async def abandon(use: ToolUse) -> None:
        outcome = Outcome(f"Not run: {why_not_run}", is_error=True)
        invocation = Invocation(use.call, run, use.progress)
        if use.state != "started":
            return await _store_result(invocation, outcome)
        outcome = INTERRUPTED
        with suppress(TimeoutError):
            async with asyncio.timeout(ABANDON_TIMEOUT):
                outcome = (
                    await run.tools[invocation.name]._abandon(invocation)
                    if invocation.name in run.tools
                    else outcome
                )
        return await _finish(invocation, outcome)

    # One whose hook raises must not keep the others from their results.
    for failure in await asyncio.gather(*map(abandon, run.conversation.open_calls), return_exceptions=True):
        if failure:
            raise failure


def _has_hooks(run: Run) -> bool:
    """Whether the caller's code runs before the calls are marked as started, which saves the reply too."""
    return bool(run.definition.hooks.before_tool) or any(tool.needs_approval for tool in run.tools.values())


def _batches(run: Run) -> list[list[ToolUse]]:
    """A call that must run alone waits for those before it, and those after it wait for it."""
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


async def _admit(run: Run, use: ToolUse) -> Tool[Any] | None:
    """The tool, if the call may run now. Otherwise it has its result, or waits."""
    reply, invocation = run.conversation.reply, Invocation(use.call, run, None)
    offered = [name for name in run.tools if not reply or reply.allowed is None or name in reply.allowed]
    if use.call.name not in offered:
        known = ", ".join(offered) or "none"
        gone = INTERRUPTED if use.state == "started" else None
        await _store_result(
            invocation, gone or Outcome(f"There is no tool {invocation.name!r} now. You have: {known}.", True)
        )
        return None
    tool = run.tools[use.call.name]
    verdict = await _verdict(run, use, tool)
    if isinstance(verdict, Deny):
        await _store_result(invocation, Outcome(f"{DENIED} {verdict.reason}".strip(), is_error=True))
    elif isinstance(verdict, Ask):
        run.pending.append(use.call)
        run.log.add(*([] if use.state else [_progress(run, use, "waiting")]))
    return None if verdict else tool


async def _verdict(run: Run, use: ToolUse, tool: Tool[Any]) -> Deny | Ask | None:
    if use.state == "started":
        return None
    if use.state == "waiting":
        answer = run.approvals.get(use.call.id, Ask())
        return answer if isinstance(answer, Deny | Ask) else None if answer else Deny()
    if hook := run.definition.hooks.before_tool:
        verdict = await run.callbacks.call(hook, use.call, run.context)
        if not isinstance(verdict, Deny | Ask | None):
            raise AgentError(f"`before_tool` must return Deny(), Ask() or None, not {verdict!r:.100}.")
        if verdict:
            return verdict
    needed = tool.needs_approval
    return (
        Ask()
        if (await run.callbacks.call(needed, use.call, run.context) if callable(needed) else needed)
        else None
    )


async def _execute(invocation: Invocation, tool: Tool[Any]) -> None:
    invocation.run.emit(ToolStart(invocation.call))
    try:
        outcome = await (tool._resume(invocation) if invocation.started else tool._run(invocation))
    except ApprovalPending as waiting:
        invocation.run.pending += waiting.calls
    else:
        await _finish(invocation, outcome)


async def _finish(invocation: Invocation, outcome: Outcome) -> None:
    if hook := invocation.run.definition.hooks.after_tool:
        try:
            result = ToolResult(outcome.text, outcome.is_error, outcome.exception)
            changed = await invocation.run.callbacks.call(
                hook, invocation.call, result, invocation.run.context
            )
            if not isinstance(changed, ToolResult | None):
                raise AgentError(f"`after_tool` must return a ToolResult or None, not {changed!r:.100}.")
        except (
            Exception,
            SystemExit,
        ):  # the hook may be there to hide something, so the output is not passed on
            await _store_result(
                invocation, Outcome("The call ran, but an error in the program lost its result.", True)
            )
            raise
        if changed and changed != result:
            outcome = replace(outcome, summary="", output=changed.text, is_error=changed.is_error)
    await _store_result(invocation, outcome)


async def _store_result(invocation: Invocation, outcome: Outcome) -> None:
    result = await to_result(invocation, outcome)
    try:
        await invocation.run.log.save(result)
    finally:  # it counts even if the wait for the database is cancelled
        invocation.run.emit(
            ToolEnd(invocation.call, result.text, result.summary, result.is_error, result.exit_code)
        )


def _progress(run: Run, use: ToolUse, state: Literal["waiting", "started"]) -> entries.Progress:
    session = run.conversation.facts.get("session")
    return entries.Progress(call=use.call.id, state=state, at=datetime.now(UTC), session=session)


async def _run_concurrently(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
