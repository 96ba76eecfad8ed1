"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..models import Progress
from .streams import STDERR, harmless, say

LINE_SECONDS = 5

Report = Callable[[Progress], None]


@contextmanager
def progress() -> Iterator[Report]:
    if os.isatty(STDERR):
        with _bar() as report:
            yield report
    else:
        yield _lines()


def _lines() -> Report:
    last = time.monotonic()

    def report(now: Progress) -> None:
        nonlocal last
        if time.monotonic() - last >= LINE_SECONDS:
            last = time.monotonic()
            say(f"{now.step}: {now.done} of {now.total}" if now.total else now.step)

    return report


@contextmanager
def _bar() -> Iterator[Report]:
    from rich import progress as bars  # here, so that other commands do not wait for it
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task, step = bar.add_task("Starting", total=None), ""

        def report(now: Progress) -> None:
            nonlocal step
            is_new, step = now.step != step, now.step
            bar.update(task, description=harmless(step), completed=now.done, total=now.total, refresh=is_new)

        yield report
