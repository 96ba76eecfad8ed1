"""Shows progress on stderr: as a bar on a terminal, and otherwise as a line every few seconds."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ... import models
from .format import format_size
from .stdio import STDERR, print_message, sanitize

LOG_INTERVAL = 5

ProgressCallback = Callable[["models.Progress"], None]


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that displays the progress of a long operation on the store."""
    if not os.isatty(STDERR):
        yield _log_lines()
        return
    from rich import progress as bars  # imported late, so that other commands start faster
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
    console = Console(stderr=True)
    with bars.Progress(*columns, bars.TimeElapsedColumn(), console=console, transient=True) as bar:
        task, step = bar.add_task("Starting", total=None), ""

        def report(update: models.Progress) -> None:
            nonlocal step
            is_new, step = update.step != step, update.step
            label = sanitize(step)
            bar.update(task, description=label, completed=update.done, total=update.total, refresh=is_new)

        yield report


@contextmanager
def show_transfer_progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a callback that displays the bytes transferred so far and their total, which may be None."""
    if not os.isatty(STDERR):
        report = _log_lines()
        yield lambda done, total: report(
            models.Progress(step=f"{label}, {format_size(done)} so far", done=0, total=0)
        )
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.DownloadColumn()
    with bars.Progress(*columns, bars.TransferSpeedColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(sanitize(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
        bar.update(task, total=bar.tasks[0].completed)


def _log_lines() -> ProgressCallback:
    last_printed = time.monotonic()

    def report(update: models.Progress) -> None:
        nonlocal last_printed
        if time.monotonic() - last_printed >= LOG_INTERVAL:
            last_printed = time.monotonic()
            print_message(f"{update.step}: {update.done} of {update.total}" if update.total else update.step)

    return report
