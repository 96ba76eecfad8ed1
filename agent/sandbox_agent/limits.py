"""The limits on a run and on the size of its prompt, and the budget that tracks a run against them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from .errors import Stop, check_amount, check_count
from .results import Usage

NEAR = 0.8  # the fraction of the cost or time limit at which the model is warned


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on one turn. Reaching one ends the run with its name as the status. None lifts a limit.

    They count on across approvals and restarts, and begin again when a turn that has stopped is continued.
    """

    max_rounds: int | None = 500
    """A round is one reply of the model, with the calls that it asks for."""
    max_cost: float | None = 10
    """In USD. No request starts once this much is spent."""
    max_time: float | None = 4 * 3600
    """In seconds, including every wait for the model and for commands."""
    repetition: int | None = 3
    """How often the same round, or cycle of up to three rounds, may come in a row before the run ends."""

    def __post_init__(self) -> None:
        check_count(self.max_rounds, "max_rounds")
        check_amount(self.max_cost, "max_cost")
        check_amount(self.max_time, "max_time")
        check_count(self.repetition, "repetition", minimum=2)


@dataclass
class Used:
    """What earlier runs of a turn have used of its limits."""

    rounds: int = 0
    cost: float = 0
    seconds: float = 0


class Budget:
    """Counts the rounds, cost and time of a run and its subagents, on top of what the turn has used."""

    def __init__(self, limits: Limits, on_spend: Callable[[Usage], None]) -> None:
        self.limits = limits
        self.rounds = 0
        self.usage = Usage()
        self._on_spend = on_spend
        self.start(Used())

    def start(self, earlier: Used) -> None:
        self._earlier, self._started_at = replace(earlier), time.monotonic()

    @property
    def seconds(self) -> float:
        """How long this run has taken."""
        return time.monotonic() - self._started_at

    @property
    def time_left(self) -> float | None:
        return self.limits.max_time and self.limits.max_time - self._earlier.seconds - self.seconds

    def take_round(self) -> None:
        """Count a round, or raise Stop. Call it before the request, so subagents cannot overdraw."""
        if (limit := self.limits.max_rounds) and self._earlier.rounds + self.rounds >= limit:
            raise Stop("max_rounds", f"The limit of {limit} round{'s' * (limit > 1)} was reached.")
        self.check_cost()
        self.rounds += 1

    def check_cost(self) -> None:
        limit, cost = self.limits.max_cost, self._earlier.cost + (self.usage.cost or 0)
        if limit and cost >= limit:
            raise Stop("max_cost", f"The limit of ${limit:g} was reached, with ${cost:.4g} spent.")

    def spend(self, usage: Usage) -> None:
        self.usage += usage
        self._on_spend(usage)

    def near_limits(self, last_cost: float) -> dict[str, str]:
        """Return a warning for each limit that is near, by the limit's name. Call it after `take_round`.

        The next request is assumed to cost `last_cost`.
        """
        limits, earlier = self.limits, self._earlier
        rounds, cost = earlier.rounds + self.rounds, earlier.cost + (self.usage.cost or 0)
        elapsed = earlier.seconds + self.seconds
        warnings = {}
        if limits.max_rounds and rounds > limits.max_rounds - min(10, math.ceil(limits.max_rounds / 5)):
            left = limits.max_rounds - rounds + 1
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
