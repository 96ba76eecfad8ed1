"""The limits on a run and on the size of its prompt, and the budget that tracks a run against them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from .errors import Stop, check_amount, check_count
from .results import Usage

NEAR = 0.8  # the fraction of the cost or time limit at which the model is warned


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on one run. Reaching one ends the run with its name as the status. None lifts a limit."""

    max_rounds: int | None = 500
    """A round is one reply of the model, with the calls that it asks for."""
    max_cost: float | None = 10
    """In USD. No request starts once this much is spent."""
    max_time: float | None = 4 * 3600
    """In seconds, including every wait for the model and for commands."""
    repetition: int | None = 3
    """The number of consecutive rounds with the same calls and results at which the run ends."""

    def __post_init__(self) -> None:
        check_count(self.max_rounds, "max_rounds")
        check_amount(self.max_cost, "max_cost")
        check_amount(self.max_time, "max_time")
        check_count(self.repetition, "repetition", minimum=2)


class Budget:
    """Counts the rounds, cost and time of a run and its subagents."""

    def __init__(self, limits: Limits, on_spend: Callable[[Usage], None]) -> None:
        self.limits = limits
        self.rounds = 0
        self.usage = Usage()
        self._on_spend = on_spend
        self._started_at = time.monotonic()

    def start_clock(self) -> None:
        self._started_at = time.monotonic()

    def take_round(self) -> None:
        """Count a round, or raise Stop. Call it before the request, so subagents cannot overdraw."""
        if self.rounds == self.limits.max_rounds:
            rounds = "1 round" if self.rounds == 1 else f"{self.rounds} rounds"
            raise Stop("max_rounds", f"The limit of {rounds} was reached.")
        self.check_cost()
        self.rounds += 1

    def check_cost(self) -> None:
        limit, cost = self.limits.max_cost, self.usage.cost or 0
        if limit and cost >= limit:
            raise Stop("max_cost", f"The limit of ${limit:g} was reached, with ${cost:.4g} spent.")

    def spend(self, usage: Usage) -> None:
        self.usage += usage
        self._on_spend(usage)

    def near_limits(self, last_cost: float) -> dict[str, str]:
        """Return a warning for each limit that is near, by the limit's name. Call it after `take_round`.

        The next request is assumed to cost `last_cost`.
        """
        limits, cost, elapsed = self.limits, self.usage.cost or 0, time.monotonic() - self._started_at
        warnings = {}
        if limits.max_rounds and self.rounds > limits.max_rounds - min(10, math.ceil(limits.max_rounds / 5)):
            left = limits.max_rounds - self.rounds + 1
            warnings["max_rounds"] = f"The limit of rounds is near: {left} left."
        if limits.max_cost and (cost >= NEAR * limits.max_cost or cost + last_cost >= limits.max_cost):
            warnings["max_cost"] = f"The cost limit of ${limits.max_cost:g} is near: ${cost:.4g} spent."
        if limits.max_time and elapsed >= NEAR * limits.max_time:
            left = max(0, round(limits.max_time - elapsed))
            warnings["max_time"] = f"The time limit of {limits.max_time:g} s is near: {left} s left."
        return warnings


@dataclass(frozen=True, kw_only=True)
class ClearResults:
    """Once the prompt has `after_tokens`, omit all tool results but the last `keep` and loaded skills."""

    after_tokens: int = 80_000
    keep: int = 5

    def __post_init__(self) -> None:
        check_count(self.after_tokens, "after_tokens")
        check_count(self.keep, "keep", minimum=0)


@dataclass(frozen=True, kw_only=True)
class Summarize:
    """Once the prompt has `after_tokens`, continue in a fresh thread from the model's summary."""

    after_tokens: int = 150_000

    def __post_init__(self) -> None:
        check_count(self.after_tokens, "after_tokens")
