"""A link on which nothing happens stays open. Breaking it would reset every connection of the sandbox."""

import sys

from tests.support.boxes import RELAY_PIDS, run

PROGRAM = """
from sandboxd.cli import main
from sandboxd.link.link import Link, Timeouts
Link.timeouts = Timeouts(quiet=1, answer=4)
main()
"""


def test_a_link_outlasts_its_timeouts(new_daemon):
    box = new_daemon().start([sys.executable, "-c", PROGRAM, "serve"]).client.sandbox("quiet")
    before, after = run(box, f"echo $({RELAY_PIDS}); sleep 7; echo $({RELAY_PIDS})").splitlines()
    assert before and before == after
