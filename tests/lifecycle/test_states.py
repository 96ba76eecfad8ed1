"""The state machine, on a real database. The diagram in docs/architecture.md says which moves are legal."""

import re
import uuid
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from sandboxd import ConflictError
from sandboxd.db import Database, sandboxes
from sandboxd.db.tables import SandboxRow, SessionRow
from sandboxd.lifecycle import states
from sandboxd.lifecycle.states import TRANSITIONS, IllegalTransitionError, State, state_of
from tests.support.boxes import fails

ROOT = Path(__file__).parents[2]
ARROWS = re.findall(r"(?m)^ +(\w+) --> (\w+): (.+)$", (ROOT / "docs/architecture.md").read_text())
LEGAL = {(State[old], name): State[new] for old, new, names in ARROWS for name in names.split(", ")}
LEGAL |= {(state, "begin_deletion"): State.DELETED for state in State if state is not State.DELETED}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    database = Database(f"sqlite:///{tmp_path_factory.mktemp('states')}/db")
    database.migrate()
    return database


def add(db, **columns):
    row = SandboxRow(id=(key := uuid.uuid4().hex), name=key, settings={}, image={}, head="head", **columns)
    return db.run(sandboxes.add, row, None)


def move(db, row, name):
    arguments = {
        "begin_restore": {"container": "container"},
        "begin_session": {"session_id": uuid.uuid4().hex, "origin": "restored"},
        "replace_session": {"session_id": uuid.uuid4().hex, "end_reason": "idle"},
        "pause": {"seconds": 60},
        "end_session": {"summary": {"end_reason": "stopped"}},
        "begin_deletion": {"purge": False},
    }
    return db.run(getattr(states, name), row, **arguments.get(name, {}))


def sessions(db, row):
    query = select(SessionRow).where(SessionRow.sandbox_id == row.id).order_by(SessionRow.started_at)
    return db.run(lambda transaction: list(transaction.scalars(query)))


def test_the_diagram_shows_every_transition():
    assert {(old, name): rule.target for name, rule in TRANSITIONS.items() for old in rule.sources} == LEGAL


def test_every_state_can_be_reached_and_can_reach_stopped():
    def reachable(start):
        found = {start}
        for _ in State:
            found |= {new for (old, _), new in LEGAL.items() if old in found}
        return found

    assert reachable(State.STOPPED) == set(State)
    assert {state for state in State if State.STOPPED not in reachable(state)} == {State.DELETED}


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.data())
def test_any_path_keeps_the_invariants(db, data):
    row = add(db)
    for step in range(16):
        state = state_of(row)
        legal = [name for name in TRANSITIONS if (state, name) in LEGAL]
        for name in TRANSITIONS.keys() - legal:
            with fails(IllegalTransitionError, "internal_error", state.name):
                move(db, row, name)
        name = data.draw(st.sampled_from([n for n in legal if n != "begin_deletion" or step > 10]))
        before, row = row, move(db, row, name)
        assert state_of(row) is LEGAL[state, name]
        assert row.generation == before.generation + 1  # so none of the illegal moves wrote anything

        history = [(session.id, session.end_reason) for session in sessions(db, row)]
        with fails(ConflictError, "concurrent_change"):  # whoever has the old row can no longer commit
            move(db, before, name)
        assert [(session.id, session.end_reason) for session in sessions(db, row)] == history
        if state_of(row) is State.DELETED:
            assert not row.session_id and not row.head
            continue
        assert bool(row.container) == (state_of(row) is not State.STOPPED)
        assert bool(row.session_id) == (state_of(row) in (State.RUNNING, State.PAUSED, State.SAVING))
        assert [key for key, reason in history if not reason] == ([row.session_id] if row.session_id else [])
        if before.container_state == "dirty" != row.container_state:  # saved, or the loss is on record
            assert (
                row.clean_snapshot == row.head if row.container_state == "clean" else history[-1][1] == "lost"
            )
        if before.container_state == "dirty" == row.container_state:
            assert row.unsaved_since == before.unsaved_since


@pytest.mark.parametrize("left", [("stopped", "restoring"), ("stopping", "restoring"), ("running", None)])
def test_what_version_0_1_left_half_removed_can_be_finished(db, left):
    row = add(db, state=left[0], container_state=left[1])
    assert state_of(move(db, row, "finish_removal")) is State.STOPPED


@pytest.mark.parametrize("column", ["state", "container_state"])
def test_nothing_else_changes_a_state(db, column):
    with pytest.raises(AssertionError, match="use a transition"):
        db.run(sandboxes.update_row, add(db), **{column: "running"})
    writers = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "sandboxd").rglob("*.py")
        if re.search(r"compare_and_set|update\(SandboxRow\)", path.read_text())
    }
    assert writers == {"sandboxd/db/sandboxes.py", "sandboxd/lifecycle/states.py"}
