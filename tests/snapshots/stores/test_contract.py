"""Tests the contract of `Store` against every kind of store."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import UnavailableError
from sandboxd.snapshots.stores import open_store
from tests.support.boxes import fails


@pytest.fixture(params=["folder", "s3"])
def store_at(request, tmp_path):
    """Returns a function that opens stores by name, in a folder or bucket that does not exist yet."""
    if request.param == "folder":
        return lambda name: open_store(str(tmp_path / "place" / name), tmp_path)
    place = request.getfixturevalue("minio").new_url()
    return lambda name: request.getfixturevalue("open_s3")(f"{place}/{name}")


@pytest.fixture
def store(store_at):
    store = store_at("a")
    store.create()
    return store


@pytest.mark.parametrize("size", [0, 1, 9 << 20])
def test_what_is_put_is_got(store, size):
    data = random.Random(size).randbytes(size)
    store.put("packs/ab/one", data)
    assert store.get("packs/ab/one") == data
    assert list(store.list("packs")) == [("packs/ab/one", size)]


def test_replacing_and_deleting(store):
    store.put("installation", b"the first, which is longer")
    store.put("installation", b"second")
    assert store.get("installation") == b"second"
    for _ in range(2):
        store.delete("installation")
        assert store.get("installation") is None


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_a_range_gives_what_there_is_of_it(store, data):
    store.put("packs/one", data)
    for start in (0, 1, 9, 10, 11, 1 << 40):
        for length in (None, 0, 1, 3, 10, 1000):
            assert store.get("packs/one", start, length) == data[start:][:length], (start, length)


def test_what_is_absent(store):
    assert [store.get("packs/none", *part) for part in ((), (5,), (0, 0), (5, 5))] == [None] * 4
    assert list(store.list("packs")) == []


def test_a_listing_is_of_one_folder_at_any_depth(store):
    wanted = {"packs/one": 1, "packs/ab/two": 2, "packs/ab/cd/a b+c%20é": 3}
    for key, size in {**wanted, "packs-old/one": 4, "images/one": 5, "packs/.DS_Store": 6}.items():
        store.put(key, bytes(size))
    assert dict(store.list("packs")) == wanted


@pytest.mark.slow
def test_many_threads_and_a_listing_of_several_pages(store, caplog):
    keys = [f"packs/{number % 7}/{number:04}" for number in range(1100)]
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(lambda key: store.put(key, key.encode()), keys))
        assert list(threads.map(store.get, keys[:200])) == [key.encode() for key in keys[:200]]
    assert sorted(store.list("packs")) == sorted((key, len(key)) for key in keys)
    assert "pool is full" not in caplog.text


def test_a_reader_never_sees_half_of_a_put(store):
    versions = [bytes([number]) * 300_000 for number in range(20)]
    store.put("sandboxes/one", versions[0])
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [store.put("sandboxes/one", data) for data in versions])
        while not writing.done():
            assert store.get("sandboxes/one") in versions
        writing.result()
    assert store.get("sandboxes/one") == versions[-1]


def test_creating_again_keeps_everything(store, store_at):
    store.put("installation", b"kept")
    again = store_at("a")
    again.create()
    assert again.get("installation") == b"kept"


@pytest.mark.parametrize("name", ["ab", "a/b"])
def test_neighbours_see_nothing_of_each_other(store, store_at, name):
    other = store_at(name)
    other.create()
    store.put("packs/mine", b"1")
    other.put("packs/yours", b"22")
    other.delete("packs/mine")
    assert list(store.list("packs")) == [("packs/mine", 1)] and store.get("packs/yours") is None
    assert list(other.list("packs")) == [("packs/yours", 2)] and other.get("packs/mine") is None


def test_an_absent_store_is_not_an_empty_one(store_at):
    store = store_at("a")
    for call in (
        lambda: store.put("packs/one", b"1"),
        lambda: store.get("packs/one"),
        lambda: store.get("packs/one", 1, 1),
        lambda: store.delete("packs/one"),
        lambda: list(store.list("packs")),
    ):
        with fails(UnavailableError, "store_unavailable", store.url):
            call()
