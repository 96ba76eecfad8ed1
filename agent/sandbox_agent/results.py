"""What a run gives back."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Tokens as the API counts them: the size of the prompts is the sum of the three input fields."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class RunResult:
    status: str
    """`completed`, or the name of what ended the run. Not a closed set: later versions add names."""
    text: str
    """The text of the model's last reply. It is an answer only if the status is `completed`."""
    detail: str | None
    """For people: why the run did not complete."""
    conversation: str
    """Give it to another run to go on from here."""
    rounds: int
    usage: Usage
