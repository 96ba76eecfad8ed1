"""Timing several ways side by side, and saying what came of it."""

import statistics
import time
from collections.abc import Callable, Mapping

Times = dict[str, list[float]]

ratios: dict[str, float] = {}
"""How many times faster than its yardstick each work was, for the chart."""


def timed(work: Callable[[], object]) -> float:
    """Milliseconds."""
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def echo(run: Callable[[str], str], n: int) -> None:
    output = run(f"echo {n}")
    assert output.strip() == str(n), output


def interleave(ways: Mapping[str, Callable[[int], float]], rounds: int, pause: float) -> Times:
    """Each way gets the round's number, and gives its time. In the pause the engine finishes the last."""
    times: Times = {label: [] for label in ways}
    for n in range(rounds):
        for label, way in ways.items():
            time.sleep(pause)
            times[label].append(way(n))
    return times


def table(title: str, times: Times) -> dict[str, float]:
    """The medians. Ratios say how many times faster than the first way."""
    medians = {label: statistics.median(ms) for label, ms in times.items()}
    print(f"{title:44}{'runs':>5}{'median ms':>11}{'p95 ms':>10}{'ratio':>8}")
    for label, ms in times.items():
        p95 = statistics.quantiles(ms, n=20, method="inclusive")[-1]
        ratio = next(iter(medians.values())) / medians[label]
        print(f"  {label:42}{len(ms):5}{medians[label]:11.1f}{p95:10.1f}{ratio:7.2f}x")
    return medians


def faster(work: str, ours: float, theirs: float, than: str, at_least: float) -> bool:
    """`at_least` below 1 allows it to be slower."""
    ratios[f"{work}, against {than}"] = ratio = theirs / ours
    if at_least < 1:
        return verdict(
            f"{work} within {1 / at_least:g}x of {than} (it takes {1 / ratio:.2f}x)", ratio >= at_least
        )
    return verdict(f"{work} {at_least:g}x faster than {than} (it is {ratio:.2f}x)", ratio >= at_least)


def verdict(claim: str, met: bool) -> bool:
    print(f"{'met' if met else 'MISSED'}: {claim}")
    return met
