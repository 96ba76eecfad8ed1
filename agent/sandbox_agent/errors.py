"""What keeps a run from starting, and what ends one early.

AgentError
├── ConversationNotFoundError
├── ConversationBusyError       it has a run in progress
├── StorageError                the database of conversations cannot be used
├── NoPriceError                a cost limit cannot be computed
└── SandboxUsedError            undo would take back someone else's work too
"""

import math
import re

from pydantic import ValidationError


class AgentError(Exception):
    """A run cannot start, and the message says what to do. One that has started ends with a status."""


class ConversationNotFoundError(AgentError):
    pass


class ConversationBusyError(AgentError):
    pass


class StorageError(AgentError):
    pass


class NoPriceError(AgentError):
    def __init__(self, model: str) -> None:
        super().__init__(
            f"No price is known for {model}, so the cost limit cannot be kept. Give one (`prices=`, or "
            "--price INPUT,OUTPUT in USD per million tokens), or lift the limit (`max_cost=None`, or "
            "--max-cost none)."
        )


class SandboxUsedError(AgentError):
    pass


class ToolError(Exception):
    """Raise it in a tool to give the model this message, and no more, as the call's failure."""


class Stop(Exception):
    """Ends the run under `status`. Callers never see it."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail


def check_name(name: str, what: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_@][A-Za-z0-9._@-]{0,127}", name)):
        raise AgentError(
            f"{name!r:.200} is not a {what}. "
            "Use 1 to 128 of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash."
        )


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
    """On one line."""
    return "; ".join(
        f"`{'.'.join(map(str, problem['loc']))}`: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in error.errors()[:10]
    )
