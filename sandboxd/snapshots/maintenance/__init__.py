"""Operations on the whole store: garbage collection, verification, usage and recovery.

They block, and callers run only one at a time. All but recovery are safe while captures are running.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ...models import Progress

T = TypeVar("T")

ProgressCallback = Callable[[Progress], None]
"""A callback for progress. It may raise, to end the operation early."""


def counted(report: ProgressCallback, step: str, items: Iterable[T], total: int) -> Iterator[T]:
    """Yield `items`, and report the progress of `step` after each."""
    report(Progress(step=step, done=0, total=total))
    for done, item in enumerate(items, 1):
        yield item
        report(Progress(step=step, done=done, total=total))
