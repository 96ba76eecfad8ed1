"""The tool loop: ask the model, run the calls in its reply, and ask again until it is done.

The next action is always derived from the stored conversation, so a resumed run needs no special path.
"""

from typing import Any

from anthropic.types import Message
from pydantic import ValidationError

from ..errors import Stop, summarize_errors
from ..history import entries
from ..history.conversation import FINISHED_REASONS
from .compaction import compact_if_needed, drop_refused_media, make_room
from .model_step import request_reply
from .repetition import count_repeats
from .state import Run
from .tool_calls import run_calls
from .updates import take_steering

# How many consecutive replies may stop for each of these reasons before the run ends.
MAX_CONTINUATIONS = {"max_tokens": 2, "pause_turn": 10, "compaction": 10}
MAX_CORRECTIONS = 2
MAX_OVERFLOWS = 3  # in a row: one for each way to make room

REPETITION_WARNING = (
    "You made the same call and got the same result again. Try another way, or the run will be ended. "
    "If you are waiting for something, put a `sleep` before the check."
)
EMPTY_REPLY = "Your reply was empty. Go on with the task, or if it is done, say what you did."


class Loop:
    """The loop of one run, with the counters that end it when the model gets nowhere."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._stalls = self._corrections = self._empty_replies = self._overflows = 0

    async def until_answered(self) -> Any:
        """Return the model's parsed answer. Any other ending raises Stop."""
        run, conversation = self._run, self._run.conversation
        while True:
            if conversation.open_calls:
                await run_calls(run)
                self._check_repetition()
                continue
            await take_steering(run)
            if not conversation.reply or conversation.answer is None:
                await self._ask_model()
            elif not conversation.answer and conversation.status != "completed":
                self._ask_for_an_answer()
            else:
                try:
                    return run.definition.output.parse(conversation.reply.content)
                except ValidationError as error:
                    self._request_correction(error)

    async def _ask_model(self) -> None:
        """Get the next reply. If the thread does not fit, shrink it for the next pass."""
        run = self._run
        if not run.conversation.awaits_reply:
            run.log.add(entries.Prompt(text="Carry on from where you stopped."))
        try:
            await compact_if_needed(run)
            await run.log.save()
            self._check_stop_reason(await request_reply(run))
        except Stop as stop:
            if stop.status == "model_error" and drop_refused_media(run, stop.detail):
                return
            self._overflows += 1
            if stop.status != "context_window" or self._overflows > MAX_OVERFLOWS or not await make_room(run):
                raise
        else:
            self._overflows = 0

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
        self._empty_replies = 0
        if not (limit := self._run.budget.limits.repetition):
            return
        repeats = count_repeats(self._run.conversation.rounds, limit)
        if repeats == limit:
            raise Stop("repetition", f"The same calls had the same results {limit} times running.")
        if repeats > 1 and repeats + 1 == limit:
            self._run.log.add(entries.Note(text=REPETITION_WARNING))

    def _ask_for_an_answer(self) -> None:
        self._empty_replies += 1
        self._run.log.add(entries.Prompt(text=EMPTY_REPLY))
        if self._empty_replies > MAX_CORRECTIONS:
            raise Stop("empty_reply", "The model kept ending its turn without saying anything.")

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
