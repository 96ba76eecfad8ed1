"""Every function of the service layer checks the caller's token itself. A new function is tested unasked."""

import asyncio
import importlib
import inspect
import pkgutil
from contextlib import AbstractAsyncContextManager
from types import SimpleNamespace
from unittest import mock

import pytest

from sandboxd import Grant, SandboxdError, service
from sandboxd.db import Database, sandboxes
from sandboxd.db.tables import SandboxRow, SnapshotRow, now
from sandboxd.lifecycle.tags import Tags
from sandboxd.models import RestoreRequest
from sandboxd.service import Caller

# These take no Caller. They serve other service functions, or requests that need no token.
HELPER_MODULES = {"dispatch", "paging", "previews", "monitoring", "new_sandboxes", "sandbox_keys"}
HELPERS = {"commands.as_result", "commands.as_exit_event", "commands.finish", "snapshots.ensure_snapshot"}
HELPERS |= {
    "sandboxes.describe",
    "sandboxes.name_taken",
    "sandboxes.names_of",
    "peers.connect",
    "files.printable",
    "diffs.compare",
    "snapshot_files.lineage",
}
SEARCHES = {"sandboxes.search", "snapshots.search", "stats.get_many", "templates.search", "events.search"}
SEARCHES |= {"admin.get_defaults", "snapshots.find_by_label"}
# These are checked on a real daemon, in fleet/ and ../vercel/.
STREAMS = {"events.follow", "fleet.stop_many", "fleet.delete_many", "fleet.upgrade_many"}
STREAMS |= {"sessions.latest_of", "sessions.sources_of"}
READS = {"commands.get", "commands.search", "network.list_connections", "network.list_ports", "stats.get"}
READS |= {"sandboxes.get", "sandboxes.list_sessions", "services.list_all", "services.read_log"}
READS |= {"snapshots.get", "snapshots.lineage", "snapshots.list_of_sandbox", "terminals.list_all"}
READS |= {"snapshots.find", "references.resolve", "templates.get", "sandboxes.name_of"}
READS |= {"diffs.diff", "diffs.summary", "timeline.read"}
READS |= {"sessions.get", "sessions.get_latest", "sessions.search"}


def public_functions():
    for info in pkgutil.iter_modules(service.__path__):
        module = importlib.import_module(f"sandboxd.service.{info.name}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            key = f"{info.name}.{name}"
            is_helper = info.name in HELPER_MODULES or key in HELPERS | STREAMS
            if function.__module__ == module.__name__ and not name.startswith("_") and not is_helper:
                yield key, function


FUNCTIONS = dict(public_functions())


@pytest.fixture(scope="module")
def ctx(tmp_path_factory):
    """It has little but a database, so a call that gets past its check and touches anything else fails."""
    db = Database(f"sqlite:///{tmp_path_factory.mktemp('service')}/db")
    db.migrate()
    head = SnapshotRow(
        id="head", sandbox_id="1", sandbox="theirs", tree="", base="", image={}, reason="manual"
    )
    head.created_at, head.size_bytes, head.stored_bytes = now(), 0, 0
    db.run(sandboxes.add, SandboxRow(id="1", name="theirs", settings={}, image={}), head)
    return SimpleNamespace(db=db, tags=Tags(None, None), runtime=SimpleNamespace(built_in_images={}))


def call(function, ctx, *patterns, read_only=False):
    grant = Grant(id="1", name="limited", sandboxes=patterns, read_only=read_only, expires_at=None)
    known = {"caller": Caller(ctx, grant), "name": "theirs", "names": ["theirs"], "snapshot_id": "head"}
    known |= dict.fromkeys(("prefix", "part", "state", "label", "labels", "parent", "cursor"), "") | {
        "limit": 9,
        "peers": {"db": "theirs"},
        "before": None,
        "since": None,
        "reference": "head",
        "sandbox": None,
        "types": [],
        "after": None,
        "wanted": sandboxes.Filter(),
        "order": "created",
        "ascending": False,
        "session_id": "1",
        "row": SandboxRow(name="theirs"),
    }
    known |= {"reference": "theirs"} if function.__name__ == "name_of" else {}
    known |= {"request": RestoreRequest(snapshot="head", path="a")} if "restore" in function.__name__ else {}
    parameters = inspect.signature(function).parameters.values()
    arguments = {p.name: known.get(p.name, mock.Mock()) for p in parameters if p.kind is not p.VAR_KEYWORD}

    async def run():
        result = function(**arguments)
        if isinstance(result, AbstractAsyncContextManager):
            return await result.__aenter__()
        return await (anext(result) if inspect.isasyncgen(result) else result)

    return asyncio.run(run())


def is_for_operators(name):
    return name.startswith(("admin.", "events.", "templates.")) and name not in {*READS, "templates.prepare"}


def test_the_walk_finds_the_service_layer():
    assert len(FUNCTIONS) > 55 and FUNCTIONS.keys() >= SEARCHES | READS


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - SEARCHES))
def test_a_token_for_other_names_is_refused(ctx, name):
    with pytest.raises(SandboxdError) as refusal:
        call(FUNCTIONS[name], ctx, "mine-*")
    codes = {"sandbox_not_allowed", "snapshot_not_found", "template_not_allowed", "session_not_found"}
    assert refusal.value.code in ({"operator_only"} if is_for_operators(name) else codes)


@pytest.mark.parametrize("name", sorted(SEARCHES))
def test_a_search_leaves_out_other_names(ctx, name):
    assert not any(dict(call(FUNCTIONS[name], ctx, "mine-*")).values())


@pytest.mark.parametrize(
    "name", sorted(name for name in FUNCTIONS.keys() - SEARCHES - READS if "snapshot_files." not in name)
)
def test_a_read_only_token_may_only_read(ctx, name):
    with pytest.raises(SandboxdError) as refusal:
        call(FUNCTIONS[name], ctx, "*", read_only=True)
    assert refusal.value.code == ("operator_only" if is_for_operators(name) else "read_only_token")
