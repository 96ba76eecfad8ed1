"""A page of a listing, a diff or a history reads little of what comes before it."""

import stat
from datetime import UTC, datetime
from itertools import count, islice
from types import SimpleNamespace
from unittest import mock

import pytest

from sandboxd.snapshots import browse
from sandboxd.snapshots.trees import Trees
from tests.fuzz.seeds import put
from tests.snapshots.test_intake import repository, take  # noqa: F401

NAMES = [f"{n:05}" for n in range(10_000)]


@pytest.fixture
def large(repository):  # noqa: F811
    """Gives a tree with one large folder, and a spy on the reads of the store."""
    tree, root = take(repository, put("/d", stat.S_IFDIR), *(put(f"/d/{name}") for name in NAMES))
    with mock.patch.object(repository, "read", wraps=repository.read) as read:
        yield SimpleNamespace(repository=repository, tree=tree, root=root, read=read)


def blobs_read(large):
    total = sum(len(call.args[0]) for call in large.read.call_args_list)
    large.read.reset_mock()
    return total


@pytest.mark.parametrize("first", ["", "0", "00064", "05000x", "09999", "z"])
def test_a_listing_starts_at_any_name(large, first):
    trees = Trees(large.repository)
    entries = trees.iter_children(trees.child(large.root, "d"), first)
    assert [entry.name for entry in islice(entries, 100)] == [name for name in NAMES if name >= first][:100]
    assert blobs_read(large) < 20


def test_a_diff_skips_earlier_paths_and_equal_pages(large):
    added = browse.changes(Trees(large.repository), None, large.root, after="/d/09000")
    assert [path for _, path, *_ in islice(added, 100)] == [f"/d/{name}" for name in NAMES[9001:9101]]
    assert blobs_read(large) < 40

    _, edited = take(large.repository, put("/d/07000", uid=1), (["gone", "/d/00003"], b""), base=large.tree)
    blobs_read(large)
    found = browse.changes(Trees(large.repository), large.root, edited)
    assert [(change.path, change.change) for change, *_ in found] == [
        ("/d/00003", "deleted"),
        ("/d/07000", "modified"),
    ]
    assert blobs_read(large) < 20


def test_a_history_reads_only_as_far_as_it_is_asked(large):
    trees = [large.tree, take(large.repository, put("/d/07000", uid=1), base=large.tree)[0]]
    when = datetime.now(UTC)
    endless = (
        SimpleNamespace(id=str(n), tree=trees[n % 2], image={"cwd": "/"}, created_at=when) for n in count()
    )
    versions = islice(browse.history(Trees(large.repository), endless, "/d/07000"), 3)
    assert [(each.snapshot, each.entry.uid) for each in versions] == [("0", 0), ("1", 1), ("2", 0)]
