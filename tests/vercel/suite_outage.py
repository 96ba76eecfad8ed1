"""Vercel's get-or-create deletes a sandbox whose snapshot is gone. Run by test_sdk.py."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from vercel.sandbox import sync as sdk

import tests.vercel.local  # noqa: F401
from sandboxd import Client
from tests.support.boxes import moved_away

STORE = Path(os.environ["TEST_STORE"])


def test_while_the_store_is_away():
    options = {"name": "box", "image": os.environ["TEST_IMAGE"]}
    box, _ = sdk.get_or_create_sandbox(**options)
    box.fs.write_bytes("/mine", content := os.urandom(100_000))
    native = Client().sandbox("box", create=False)
    before = native.stop(evict=True)
    with moved_away(STORE), pytest.raises(sdk.SandboxApiError) as failure:
        sdk.get_or_create_sandbox(**options)
    assert failure.value.status_code == 503 and native.info().id == before.id
    again, created = sdk.get_or_create_sandbox(**options)
    assert not created and again.fs.read_bytes("/mine") == content


def test_when_the_snapshot_of_a_sandbox_without_persistence_is_lost_after_its_stop():
    options = {"name": "brief", "image": os.environ["TEST_IMAGE"], "persistent": False}
    box, _ = sdk.get_or_create_sandbox(**options)
    box.fs.write_text("/mine", "kept")
    box.snapshot()
    with (
        closing(sqlite3.connect(next(STORE.parent.glob("*.db")))) as db,
        db,
    ):  # as if only the stop was committed
        db.execute("UPDATE snapshots SET label = NULL")
        db.execute("UPDATE sandboxes SET saved_at = created_at")
    again, created = sdk.get_or_create_sandbox(**options)
    assert not created and again.fs.read_text("/mine") == "kept"
