"""The bounds on one run."""

import math
from dataclasses import dataclass

from .errors import AgentError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A run that reaches one ends with its name as the status. None lifts a limit."""

    max_rounds: int | None = 500
    """A round is one reply of the model, with the calls that it asks for."""
    max_time: float | None = 4 * 3600
    """Seconds, including every wait for the model and for commands."""

    def __post_init__(self) -> None:
        rounds, time = self.max_rounds, self.max_time
        if rounds is not None and not (isinstance(rounds, int) and rounds > 0):
            raise AgentError(f"max_rounds must be a whole number above 0, not {rounds!r}.")
        if time is not None and not (isinstance(time, int | float) and 0 < time < math.inf):
            raise AgentError(f"max_time must be a number of seconds above 0, not {time!r}.")
