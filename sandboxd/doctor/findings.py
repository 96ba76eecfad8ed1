"""The result of one check."""

from dataclasses import dataclass
from typing import Literal

from ..errors import SandboxdError


@dataclass(frozen=True)
class Finding:
    """What the check named `check` found, and in `remedy` what the user should do about it."""

    check: str
    status: Literal["ok", "warning", "fault", "skipped"]
    detail: str
    remedy: str | None = None


def fault(check: str, error: SandboxdError, remedy: str) -> Finding:
    """Turn an error into a fault.

    Most of our errors give advice after their first sentence, which becomes the remedy. `remedy` is the
    fallback.
    """
    problem, separator, advice = error.detail.partition(". ")
    return Finding(check, "fault", problem + separator.strip(), advice or remedy)
