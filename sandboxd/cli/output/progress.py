"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...models import Progress
from .format import size
from .stdio import STDERR, harmless, say

LINE_SECONDS = 5

Report = Callable[[Progress], None]


@contextmanager
def progress() -> Iterator[Report]:
    if os.isatty(STDERR):
        with _bar() as report:
            yield report
    else:
        yield _lines()


@contextmanager
def transfer(what: str) -> Iterator[Callable[[int, int | None], None]]:
    """For bytes, of a total that may be unknown."""
    if not os.isatty(STDERR):
        report = _lines()
        yield lambda done, total: report(Progress(step=f"{what}, {size(done)} so far", done=0, total=0))
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.DownloadColumn()
    with bars.Progress(*columns, bars.TransferSpeedColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(harmless(what), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
        bar.update(task, total=bar.tasks[0].completed)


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
