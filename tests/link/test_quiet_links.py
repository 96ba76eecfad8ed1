"""A link on which nothing happens stays open. Breaking it would reset every connection of the sandbox."""

import sys

from tests.support.boxes import run

PROGRAM = """
from sandboxd.cli import main
from sandboxd.link.link import Link, Timeouts
Link.timeouts = Timeouts(quiet=1, answer=4)
main()
"""


def test_a_link_outlasts_its_timeouts(new_daemon):
    box = new_daemon().start([sys.executable, "-c", PROGRAM, "serve"]).client.sandbox("quiet")
    before, after = run(box, "pgrep -f 'guest.[r]elay'; echo; sleep 7; pgrep -f 'guest.[r]elay'").split("\n\n")
    assert before == after.strip()
