"""The order and the summary of changes, on trees that are built directly."""

import stat
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.service.diffs import _by_path, _by_relevance
from sandboxd.snapshots.comparison import Comparison
from sandboxd.snapshots.difference import Difference
from sandboxd.snapshots.trees import Trees
from tests.fuzz.seeds import put
from tests.snapshots.test_intake import repository, take  # noqa: F401


def compare(repository, old, new, cwd="/work", **options):  # noqa: F811
    """`old` and `new` give each file's size by its path. A path that is also a folder is a folder."""

    def root(files):
        folders = {path[:end] for path in files for end in range(1, len(path)) if path[end] == "/"}
        records = {path: put(path, size=size) for path, size in files.items()}
        records |= {path: put(path, stat.S_IFDIR) for path in folders}
        return take(repository, *(records[path] for path in sorted(records, key=lambda p: p.split("/"))))[1]

    return Comparison(Trees(repository), Difference("", root(old), root(new)), cwd, **options)


def lines(comparison, limit=200, **options):
    summary = comparison.summary("new", "old", limit, **options)
    return [" ".join(filter(None, (item.change, item.path, item.folded))) for item in summary.items]


def test_own_files_come_first_and_generated_folders_are_not_read(repository):  # noqa: F811
    old = {"/work/rate.py": 1, "/work/gone": 1, "/work/.git/HEAD": 1, "/etc/motd": 1, "/usr/lib/a": 1}
    new = old | {"/work/rate.py": 2, "/work/.git/HEAD": 2, "/etc/motd": 2, "/usr/lib/b": 1}
    new |= {"/work/env/pyvenv.cfg": 1} | {f"/work/env/lib/{n}/file": n for n in range(500)}
    del new["/work/gone"]
    comparison = compare(repository, old, new)
    with mock.patch.object(repository, "read", wraps=repository.read) as read:
        assert lines(comparison) == [
            "deleted /work/gone",
            "modified /work/rate.py",
            "modified /etc/motd",
            "modified /usr/lib generated",
            "modified /work/.git generated",
            "added /work/env generated",
        ]
    assert sum(len(call.args[0]) for call in read.call_args_list) < 30
    summary = comparison.summary("new", "old", 2)
    assert (summary.added, summary.modified, summary.deleted, len(summary.items), summary.more) == (
        0,
        2,
        1,
        2,
        4,
    )


def test_a_large_folder_is_one_line_and_still_counts(repository):  # noqa: F811
    new = {f"/work/app/data/{n}": 2 for n in range(101)} | {"/work/app/main.py": 1}
    comparison = compare(repository, {"/work/a": 1}, new | {"/work/a": 1})
    assert lines(comparison) == ["added /work/app", "added /work/app/data large", "added /work/app/main.py"]
    summary = comparison.summary("new", "old", 1, folders=False)
    assert (summary.added, summary.more, summary.items[0].files, summary.items[0].size_change) == (
        102,
        1,
        101,
        202,
    )


def test_the_working_directory_is_never_folded(repository):  # noqa: F811
    new = {f"/usr/share/app/{n}": 1 for n in range(150)} | {"/usr/share/app/pyvenv.cfg": 1}
    assert len(lines(compare(repository, {}, new, cwd="/usr/share/app"), folders=False)) == 151


def test_without_deletions_only_what_the_new_side_has_counts(repository):  # noqa: F811
    old = {"/work/kept": 1, "/work/extra/a": 1, "/work/.git/a": 1, "/work/.git/b": 1}
    comparison = compare(repository, old, {"/work/kept": 1, "/work/.git/a": 1}, deletions=False)
    assert lines(comparison) == [] and not comparison.has_changes()


def test_a_change_of_type_shows_what_it_destroys(repository):  # noqa: F811
    folder, file = {"/work/x/a": 1}, {"/work/x": 1}
    assert lines(compare(repository, folder, file, deletions=False), folders=False) == [
        "modified /work/x",
        "deleted /work/x/a",
    ]
    assert lines(compare(repository, file, folder), folders=False) == ["modified /work/x", "added /work/x/a"]


def test_a_project_that_is_its_own_venv_is_not_folded(repository):  # noqa: F811
    old = {"/work/p/pyvenv.cfg": 1, "/work/p/rate.py": 1}
    assert lines(compare(repository, old, old | {"/work/p/rate.py": 2})) == ["modified /work/p/rate.py"]


PATHS = st.lists(st.sampled_from(["work", ".git", "a", "a.b", "pyvenv.cfg"]), min_size=1, max_size=4)
FILES = st.dictionaries(PATHS.map(lambda names: "/" + "/".join(names)), st.integers(0, 1), max_size=10)


def test_the_order_of_relevance_has_every_change_once_from_any_position(repository):  # noqa: F811
    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(FILES, FILES)
    def check(old, new):
        comparison = compare(repository, old, new)
        listed = list(_by_relevance(comparison, ""))
        by_path = [change for change, *_ in _by_path(comparison, "")]
        assert sorted((change for change, *_ in listed), key=lambda c: c.path.split("/")) == by_path
        for n, (_, position, *_) in enumerate(listed, 1):
            assert list(_by_relevance(comparison, position)) == listed[n:]
        summary = comparison.summary("new", "old", 1000)
        folded = tuple(f"{item.path}/" for item in summary.items if item.folded)
        unfolded = {change.path for change in by_path if not f"{change.path}/".startswith(folded)}
        assert {item.path for item in summary.items if not item.folded} == unfolded

    check()
