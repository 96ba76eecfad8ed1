"""The agent's exceptions, and the checks of arguments that raise them."""

import math
import re

from pydantic import ValidationError

from sandboxd.names import NAME_REGEX, NAME_RULE


class AgentError(Exception):
    """A run cannot start, and the message says what to do. A run that has started ends with a status."""


class ConversationNotFoundError(AgentError):
    """There is no conversation with the given id."""


class ConversationBusyError(AgentError):
    """The conversation has a run in progress, in this process or another."""


class NoTurnError(AgentError):
    """The conversation has no turn in progress that a message could steer."""


class StorageError(AgentError):
    """The database of conversations cannot be used."""


class NoPriceError(AgentError):
    """A cost limit is set, but the model's price is unknown."""

    def __init__(self, model: str) -> None:
        super().__init__(
            f"No price is known for {model}, so the cost limit cannot be kept. Give one (`prices=`, or "
            "--price INPUT,OUTPUT in USD per million tokens), or lift the limit (`max_cost=None`, or "
            "--max-cost none)."
        )


class SandboxUsedError(AgentError):
    """Someone else has used the sandbox since the turn began, so undo would take back their work too."""


class ToolError(Exception):
    """Raise this in a tool to fail the call. The model gets the message, without the exception's name."""


class Stop(Exception):
    """Ends the run with `status`. `run_turn` turns it into a result, so callers never see it."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail


def check_name(name: str, what: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(NAME_REGEX, name)):
        raise AgentError(f"{name!r:.200} is not a {what}. Use {NAME_RULE}.")


def check_text(text: str, what: str) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise AgentError(f"The {what} must be text, and not empty.")
    if re.search(r"[\ud800-\udfff]", text):
        raise AgentError(f"The {what} must be Unicode text, but some of its bytes are not UTF-8.")


def check_count(count: int | None, what: str, minimum: int = 1) -> None:
    if count is not None and not (isinstance(count, int) and count >= minimum):
        raise AgentError(f"{what} must be a whole number, at least {minimum}, not {count!r}.")


def check_amount(amount: float | None, what: str) -> None:
    if amount is not None and not (isinstance(amount, int | float) and 0 < amount < math.inf):
        raise AgentError(f"{what} must be a number above 0, not {amount!r}.")


def summarize_errors(error: ValidationError) -> str:
    """Describe the first ten validation errors on one line."""
    return "; ".join(
        f"`{'.'.join(map(str, problem['loc']))}`: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in error.errors()[:10]
    )
