"""The `handoff` tool. It only records the brief; `runner/compaction.py` starts the fresh thread."""

from pydantic import Field

from ..context import RunContext
from ..history.entries import Json
from ..runner.outcomes import Outcome
from ..runner.state import Invocation, Tool
from .inputs import Input, NotBlank, define_tool, parse_input

DESCRIPTION = """\
Move the work to a fresh thread, when this one is long or full of what no longer matters. You go on there \
with the same sandbox, the user's messages and your brief, and nothing else of this thread."""
BRIEF_DESCRIPTION = "The goal, what is done, what you learned, the paths that matter, and what is next."


class _Input(Input):
    brief: NotBlank = Field(description=BRIEF_DESCRIPTION)


class Handoff(Tool[RunContext]):
    """Lets the model move its work to a fresh thread, with a brief that it writes."""

    name = "handoff"
    sequential = True
    _idempotent = True

    def _definition(self) -> Json:
        return define_tool(self.name, DESCRIPTION, _Input)

    async def _run(self, invocation: Invocation) -> Outcome:
        parsed = parse_input(invocation.call, _Input)
        if len(invocation.run.conversation.round) > 1:
            return Outcome("Not run: the other calls' results would be lost. Call it alone.", is_error=True)
        return Outcome("Handed off.", handoff=parsed.brief)
