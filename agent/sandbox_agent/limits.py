"""The bounds on one run, and the budget that it shares with its subagents."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from .errors import Stop, check_amount, check_count
from .results import Usage

NEAR = 0.8


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A run that reaches one ends with its name as the status. None lifts a limit."""

    max_rounds: int | None = 500
    """A round is one reply of the model, with the calls that it asks for."""
    max_cost: float | None = 10
    """USD. No request starts once this is spent."""
    max_time: float | None = 4 * 3600
    """Seconds, including every wait for the model and for commands."""
    repetition: int | None = 3
    """Rounds in a row with the same calls and the same results."""

    def __post_init__(self) -> None:
        check_count(self.max_rounds, "max_rounds")
        check_amount(self.max_cost, "max_cost")
        check_amount(self.max_time, "max_time")
        check_count(self.repetition, "repetition", minimum=2)


class Budget:
    def __init__(self, limits: Limits, on_spend: Callable[[Usage], None]) -> None:
        self.limits = limits
        self.rounds = 0
        self.usage = Usage()
        self._on_spend = on_spend
        self._started_at = time.monotonic()

    def start_clock(self) -> None:
        self._started_at = time.monotonic()

    def take_round(self) -> None:
        """Before the request, so that subagents working at once cannot overdraw."""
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
        """The limits that are close, once a round is taken. The next costs about as much as the last."""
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
    """Once a prompt has `after_tokens`, leave out all results but the last `keep`. Skills stay."""

    after_tokens: int = 80_000
    keep: int = 5

    def __post_init__(self) -> None:
        check_count(self.after_tokens, "after_tokens")
        check_count(self.keep, "keep", minimum=0)


@dataclass(frozen=True, kw_only=True)
class Summarize:
    """Once a prompt has `after_tokens`, go on in a fresh thread from the model's summary."""

    after_tokens: int = 150_000

    def __post_init__(self) -> None:
        check_count(self.after_tokens, "after_tokens")
