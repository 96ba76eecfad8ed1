"""Short ways of saying what tests do to a sandbox."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from sandboxd.guest.protocol.layout import command_line

from .daemon import wait_for

RELAY_PIDS = "ps | awk '/guest.[r]elay/ {print $1}'"  # for busybox: the processes that carry the link


def run(box, command, **options):
    """The stdout of a command that must succeed."""
    return box.exec(command, **options).check().stdout


def cycle(box):
    """Stop and evict, so that the next use is a real restore."""
    assert box.stop(evict=True).state == "stopped"


def wait_until_stopped(box):
    wait_for(lambda: box.info().state == "stopped")


def wait_until_paused(box):
    wait_for(lambda: box.info().paused)


def end_reasons(box):
    return [session.end_reason for session in box.sessions()]


@contextmanager
def fails(kind, code, naming=""):
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert naming in caught.value.detail


@contextmanager
def moved_away(path):
    """As when a disk is unmounted."""
    away = path.rename(path.with_name("away"))
    try:
        yield
    finally:
        away.rename(path)


@contextmanager
def refusing_writes(store):
    """The store's folder can still be read. Every write begins with a file in `drafts`, and so fails."""
    with moved_away(drafts := store / "drafts"):
        drafts.touch()
        try:
            yield
        finally:
            drafts.unlink()


def python(box, program, *arguments):
    """Run a program as root on the guest's Python, which every image has."""
    return run(box, [*command_line("")[:-1], program, *arguments], user="root", max_output=16 << 20)


def survey(box, *folders):
    return json.loads(python(box, Path(__file__).with_name("survey.py").read_text(), *folders))
