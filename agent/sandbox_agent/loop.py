"""The tool loop: ask the model, run the calls in its reply, and ask again until it is done."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from anthropic.types import Message, ToolUseBlock

from .context import RunContext
from .conversation import Conversation
from .errors import Stop
from .events import Emit, Finish, ToolEnd, ToolOutput, ToolStart
from .limits import Limits
from .model import Model
from .results import RunResult
from .tools import Call, Outcome, Tool

# How many replies in a row may stop for one of these reasons and still be followed up.
PATIENCE = {"max_tokens": 2, "pause_turn": 10, "compaction": 10}

CUT_OFF = "Not run: your reply reached max_tokens and was cut off. Do the work in smaller calls."
INTERRUPTED = "The run was interrupted before this call ended. It may have had part of its effect."


@dataclass
class Run:
    model: Model
    conversation: Conversation
    tools: Mapping[str, Tool[Any]]
    context: RunContext
    limits: Limits
    emit: Emit
    rounds: int = 0
    stalls: int = 0
    text: str = ""

    async def run(self) -> RunResult:
        try:
            async with asyncio.timeout(self.limits.max_time) as deadline:
                while not await self.step():
                    if self.rounds == self.limits.max_rounds:
                        raise Stop("max_rounds", f"The work was unfinished after round {self.rounds}.")
        except Stop as stop:
            return self.finish(stop.status, stop.detail)
        except TimeoutError:
            if not deadline.expired():
                raise
            return self.finish("max_time", f"The work was unfinished after {self.limits.max_time:g} s.")
        except asyncio.CancelledError:
            self.finish("interrupted", "The work is unfinished.")
            raise
        return self.finish("completed", None)

    async def step(self) -> bool:
        """One round. True if the model has finished."""
        reply = await self.model.reply(self.conversation)
        self.rounds += 1
        self.text = "".join(block.text for block in reply.content if block.type == "text")
        self.conversation.add_reply(reply)
        uses = [block for block in reply.content if block.type == "tool_use"]
        if reply.stop_reason == "tool_use" and uses:
            self.stalls = 0
            await self.call_all(uses)
            return False

        # Any other reply may hold half a call, so nothing runs. Each still needs its result.
        reason = str(reply.stop_reason)
        why = CUT_OFF if reason == "max_tokens" else f"Not run: your reply ended with {reason}."
        self.conversation.add_results((use.id, Outcome(why, is_error=True)) for use in uses)
        if reason in ("end_turn", "stop_sequence"):
            return True
        self.stalls += 1
        if self.stalls > PATIENCE.get(reason, 0) or (reason == "max_tokens" and not uses):
            raise _stop_for(reply)
        return False

    async def call_all(self, uses: list[ToolUseBlock]) -> None:
        """However this ends, each call gets a result, so that the conversation can go on."""
        outcomes = {use.id: Outcome(INTERRUPTED, is_error=True) for use in uses}

        async def call(use: ToolUseBlock) -> None:
            self.emit(ToolStart(use.id, use.name, use.input))
            outcome = outcomes[use.id] = await self.call(use)
            self.emit(ToolEnd(use.id, outcome.summary, outcome.is_error))

        try:
            async with asyncio.TaskGroup() as group:
                for use in uses:
                    group.create_task(call(use))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self.conversation.add_results(outcomes.items())

    async def call(self, use: ToolUseBlock) -> Outcome:
        if not (tool := self.tools.get(use.name)):
            return Outcome(f"There is no tool {use.name!r}. You have: {', '.join(self.tools)}.", True)
        call = Call(
            key=self.conversation.key(use.id),
            input=use.input,
            shell=self.conversation.shell,
            show=lambda delta: self.emit(ToolOutput(use.id, delta)),
        )
        return await tool._run(call, self.context)

    def finish(self, status: str, detail: str | None) -> RunResult:
        result = RunResult(
            status=status,
            text=self.text,
            detail=detail,
            conversation=self.conversation.id,
            rounds=self.rounds,
            usage=self.model.usage,
        )
        self.emit(Finish(result))
        return result


def _stop_for(reply: Message) -> Stop:
    match str(reply.stop_reason):
        case "max_tokens":
            return Stop("max_tokens", "The model's reply was cut off at its limit of tokens.")
        case "refusal":
            explanation = reply.stop_details and reply.stop_details.explanation
            return Stop("refusal", explanation or "The model declined to go on.")
        case "model_context_window_exceeded":
            return Stop("context_window", "The conversation has outgrown the model. Start a new one.")
        case "pause_turn" | "compaction":
            return Stop("stalled", "The model paused again and again without finishing.")
        case reason:
            return Stop("unexpected_stop", f"The model stopped with {reason!r}, and nothing can follow that.")
