"""The tool loop: ask the model, run the calls in its reply, and ask again until it is done.

The next action is always derived from the stored conversation, so a resumed run needs no special path.
"""

from typing import Any

from anthropic.types import Message
from pydantic import ValidationError

from ..errors import Stop, summarize_errors
from ..history import entries
from ..history.conversation import FINISHED_REASONS
from .compaction import compact_if_needed
from .model_step import request_reply
from .state import Run
from .tool_calls import run_calls

# How many consecutive replies may stop for each of these reasons before the run ends.
MAX_CONTINUATIONS = {"max_tokens": 2, "pause_turn": 10, "compaction": 10}
MAX_CORRECTIONS = 2

REPETITION_WARNING = (
    "You made the same call and got the same result again. Try another way, or the run will be ended."
)


class Loop:
    """The loop of one run, with the counters that end it when the model gets nowhere."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._stalls = self._corrections = self._repeats = 0
        self._last_round: object = None

    async def until_answered(self) -> Any:
        """Return the model's parsed answer. Any other ending raises Stop."""
        run, conversation = self._run, self._run.conversation
        while True:
            if conversation.open_calls:
                await run_calls(run)
                self._check_repetition()
            elif conversation.reply and conversation.answer is not None:
                try:
                    return run.definition.output.parse(conversation.reply.content)
                except ValidationError as error:
                    self._request_correction(error)
            else:
                if not conversation.awaits_reply:
                    run.log.add(entries.Prompt(text="Carry on from where you stopped."))
                await compact_if_needed(run)
                await run.log.save()
                self._check_stop_reason(await request_reply(run))

    def _check_stop_reason(self, reply: Message) -> None:
        """Raise Stop if the reply ended in a way that asking again will not fix."""
        reason, calls = str(reply.stop_reason), self._run.conversation.round
        if reason in FINISHED_REASONS or (reason == "tool_use" and calls):
            self._stalls = 0
            return
        self._stalls += 1
        if self._stalls > MAX_CONTINUATIONS.get(reason, 0) or (reason == "max_tokens" and not calls):
            raise _stop_for(reply)

    def _check_repetition(self) -> None:
        """Warn the model, and then raise Stop, if its rounds repeat the same calls and results."""
        this_round = [
            (use.call.name, use.call.input, use.result.text.replace(use.call.id, ""))  # paths contain the id
            for use in self._run.conversation.round
            if use.result
        ]
        self._repeats = self._repeats + 1 if this_round == self._last_round else 1
        self._last_round, limit = this_round, self._run.budget.limits.repetition
        if self._repeats == limit:
            raise Stop("repetition", f"The same call had the same result {limit} times running.")
        if self._repeats > 1 and self._repeats + 1 == limit:
            self._run.log.add(entries.Note(text=REPETITION_WARNING))

    def _request_correction(self, error: ValidationError) -> None:
        self._corrections += 1
        problems = summarize_errors(error)
        if self._corrections > MAX_CORRECTIONS:
            raise Stop("invalid_output", f"The answer kept failing validation: {problems}.")
        self._run.log.add(entries.Prompt(text=f"That answer is not valid: {problems}. Give it again."))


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
