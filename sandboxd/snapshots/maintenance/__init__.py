"""Work on the store as a whole. It blocks, takes turns, and but for recovery is safe beside captures."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ...models import Progress

T = TypeVar("T")

Report = Callable[[Progress], None]
"""May raise, to end the work early."""


def counted(report: Report, step: str, items: Iterable[T], total: int) -> Iterator[T]:
    report(Progress(step=step, done=0, total=total))
    for done, item in enumerate(items, 1):
        yield item
        report(Progress(step=step, done=done, total=total))
