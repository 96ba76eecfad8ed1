"""Random use of 30 sandboxes among faults, checked against a model. Exits with 1 on a violation."""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from .callers import WEIGHTS
from .model import Violation
from .rig import rigged
from .run import Soak


def main():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="of use, at least 1; by default 10")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="of every random choice")
    options = parser.parse_args()
    if not 1 <= options.minutes <= 7 * 24 * 60:
        parser.error("--minutes must be from 1 to a week's")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _leave)

    folder = Path(tempfile.mkdtemp(prefix="sandboxd-soak-"))
    print(f"Seed {options.seed}. The daemon's log is {folder}/daemon.log", flush=True)
    with rigged(folder) as rig:
        soak = Soak(rig, options.seed)
        try:
            soak.run(options.minutes * 60)
            _check_tried(soak)
        except Violation as violation:
            sys.exit(f"VIOLATION: {violation}")
        finally:
            _show(soak)
    shutil.rmtree(folder)
    print("No violation.")


def _leave(number, _):
    """Once, so that a second signal does not cut the clean-up short."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _total(soak, outcome):
    return sum((getattr(caller, outcome) for caller in soak.callers), Counter())


def _check_tried(soak):
    """A daemon that refused everything would lose nothing."""
    done, failed = _total(soak, "acknowledged"), _total(soak, "failed")
    if never := [step for step in WEIGHTS if not done[step] and failed[step] >= 5]:
        raise Violation(f"Never acknowledged: {', '.join(never)}")


def _show(soak):
    counts = {"acknowledged": _total(soak, "acknowledged"), "failed": _total(soak, "failed")}
    lines = {
        title: f"{count.total()}: " + ", ".join(f"{number} {what}" for what, number in count.most_common())
        for title, count in (counts | {"faults": soak.faults}).items()
    }
    for title, line in (lines | soak.figures).items():
        print(f"{title:13} {line}", flush=True)


main()
