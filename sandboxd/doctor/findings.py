from dataclasses import dataclass
from typing import Literal

from ..errors import SandboxdError


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "fault", "skipped"]
    detail: str
    remedy: str | None = None


def fault(check: str, error: SandboxdError, remedy: str) -> Finding:
    """Most of our errors go on to say what to do. `remedy` is for those that do not."""
    problem, separator, advice = error.detail.partition(". ")
    return Finding(check, "fault", problem + separator.strip(), advice or remedy)
