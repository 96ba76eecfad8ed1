"""A scan that relies on watches finds what a full scan finds."""

from pathlib import Path

import pytest

from tests.support import images
from tests.support.boxes import python

PROGRAM = Path(__file__).with_name("compare_scans.py").read_text()
ROUNDS = 120


@pytest.mark.parametrize("arguments", [["1"], ["2", "and overflow"]], ids=" ".join)
def test_random_operations(daemon, name, arguments):
    image = images.build(f"""
        FROM {images.busybox()}
        RUN mkdir -p /play/image/deep/er && cd /play && echo a > image/deep/er/a && echo b > b
    """)
    box = daemon.client.sandbox(name, image=image, snapshot_interval=None)
    assert int(python(box, PROGRAM, arguments[0], str(ROUNDS), *arguments[1:])) > ROUNDS / 2
