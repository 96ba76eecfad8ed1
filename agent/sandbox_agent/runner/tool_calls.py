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
from ..history.conversation import Use
from ..hooks import Ask, Deny, ToolResult
from ..tools.base import INTERRUPTED, Call, Outcome, Tool, Waiting
from .outcomes import to_result
from .state import Run

ABANDON_WAIT = 10
DENIED = "Not run: the call was denied."


async def run_calls(run: Run) -> None:
    if _has_hooks(run):
        await run.log.save()
    for batch in _batches(run):
        ready = [(use, tool) for use in batch if (tool := await _admit(run, use))]
        calls = [
            (Call(use.call, run, use.progress if use.state == "started" else None), tool)
            for use, tool in ready
        ]
        await run.log.save(*(_progress(run, use, "started") for use, _ in ready if use.state != "started"))
        await _together(_perform(call, tool) for call, tool in calls)
        if run.pending:
            raise Stop("needs_approval", f"{len(run.pending)} of the calls must be approved or denied first.")


async def abandon_calls(run: Run, why_not_run: str) -> None:
    """End what has started, and give every open call a result, so that the conversation can go on."""

    async def abandon(use: Use) -> None:
        outcome = Outcome(f"Not run: {why_not_run}", is_error=True)
        call = Call(use.call, run, use.progress)
        if use.state != "started":
            return await _store(call, outcome)
        outcome = INTERRUPTED
        with suppress(TimeoutError):
            async with asyncio.timeout(ABANDON_WAIT):
                outcome = await run.tools[call.name]._abandon(call) if call.name in run.tools else outcome
        return await _finish(call, outcome)

    # One whose hook raises must not keep the others from their results.
    for failure in await asyncio.gather(*map(abandon, run.conversation.open_calls), return_exceptions=True):
        if failure:
            raise failure


def _has_hooks(run: Run) -> bool:
    """Whether the caller's code runs before the calls are marked as started, which saves the reply too."""
    return bool(run.definition.hooks.before_tool) or any(tool.needs_approval for tool in run.tools.values())


def _batches(run: Run) -> list[list[Use]]:
    """A call that must run alone waits for those before it, and those after it wait for it."""
    batches: list[list[Use]] = []
    apart = True
    for use in run.conversation.open_calls:
        tool = run.tools.get(use.call.name)
        alone = run.definition.sequential or bool(tool and tool.sequential)
        if alone or apart:
            batches.append([])
        batches[-1].append(use)
        apart = alone
    return batches


async def _admit(run: Run, use: Use) -> Tool[Any] | None:
    """The tool, if the call may run now. Otherwise it has its result, or waits."""
    reply, call = run.conversation.reply, Call(use.call, run, None)
    offered = [name for name in run.tools if not reply or reply.allowed is None or name in reply.allowed]
    if use.call.name not in offered:
        known = ", ".join(offered) or "none"
        gone = INTERRUPTED if use.state == "started" else None
        await _store(call, gone or Outcome(f"There is no tool {call.name!r} now. You have: {known}.", True))
        return None
    tool = run.tools[use.call.name]
    verdict = await _verdict(run, use, tool)
    if isinstance(verdict, Deny):
        await _store(call, Outcome(f"{DENIED} {verdict.reason}".strip(), is_error=True))
    elif isinstance(verdict, Ask):
        run.pending.append(use.call)
        run.log.add(*([] if use.state else [_progress(run, use, "waiting")]))
    return None if verdict else tool


async def _verdict(run: Run, use: Use, tool: Tool[Any]) -> Deny | Ask | None:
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


async def _perform(call: Call, tool: Tool[Any]) -> None:
    call.run.emit(ToolStart(call.public))
    try:
        outcome = await (tool._resume(call) if call.started else tool._run(call))
    except Waiting as waiting:
        call.run.pending += waiting.calls
    else:
        await _finish(call, outcome)


async def _finish(call: Call, outcome: Outcome) -> None:
    if hook := call.run.definition.hooks.after_tool:
        try:
            result = ToolResult(outcome.text, outcome.is_error, outcome.exception)
            changed = await call.run.callbacks.call(hook, call.public, result, call.run.context)
            if not isinstance(changed, ToolResult | None):
                raise AgentError(f"`after_tool` must return a ToolResult or None, not {changed!r:.100}.")
        except (
            Exception,
            SystemExit,
        ):  # the hook may be there to hide something, so the output is not passed on
            await _store(call, Outcome("The call ran, but an error in the program lost its result.", True))
            raise
        if changed and changed != result:
            outcome = replace(outcome, summary="", output=changed.text, is_error=changed.is_error)
    await _store(call, outcome)


async def _store(call: Call, outcome: Outcome) -> None:
    result = await to_result(call, outcome)
    try:
        await call.run.log.save(result)
    finally:  # it counts even if the wait for the database is cancelled
        call.run.emit(ToolEnd(call.public, result.text, result.summary, result.is_error, result.exit_code))


def _progress(run: Run, use: Use, state: Literal["waiting", "started"]) -> entries.Progress:
    session = run.conversation.facts.get("session")
    return entries.Progress(call=use.call.id, state=state, at=datetime.now(UTC), session=session)


async def _together(works: Iterable[Coroutine[Any, Any, None]]) -> None:
    try:
        async with asyncio.TaskGroup() as group:
            for work in works:
                group.create_task(work)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__
