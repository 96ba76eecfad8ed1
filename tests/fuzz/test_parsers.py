"""A short run, on nearly valid input, of the properties that `make fuzz` tests at length."""

import asyncio
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.guest.protocol import changes, wire
from sandboxd.guest.protocol.output import PIECE
from tests.fuzz import seeds
from tests.fuzz.properties import WINDOW, check_frames, check_pack, check_tree

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

ODD = [
    None,
    True,
    -1,
    0,
    1,
    1.5,
    float("nan"),
    2**63,
    changes.CHUNK,
    "",
    "/",
    "/a/..",
    "/a/small/x",
    "\ud800",
]
odd = st.sampled_from([*ODD, "/\udcff", "gone", "data", "0" * 24, [], [[]], {}, {"a": "0 0"}, {"a": 1}])
cuts = st.lists(st.tuples(st.integers(0, 600), st.integers(0, 3), st.binary(max_size=3)), max_size=2)

summaries = st.dictionaries(st.sampled_from([*seeds.SUMMARY, "session", "timed_out"]), odd, max_size=2)
payloads = st.one_of(
    st.builds(lambda *head: (wire.DATA, PIECE.pack(*head) + b"\xc3"), st.integers(0, 2), st.integers(0, 40)),
    summaries.map(lambda odd: (wire.END, json.dumps(seeds.SUMMARY | odd).encode())),
    odd.map(lambda detail: (wire.ERROR, json.dumps({"code": "disk_full", "detail": detail}).encode())),
    st.tuples(st.integers(0, 6), st.binary(max_size=9) | st.just(bytes(WINDOW))),
)


def spliced(data, cuts):
    for at, length, new in cuts:
        data = data[:at] + new + data[at + length :]
    return data


@seeded
@given(st.lists(st.tuples(st.sampled_from([1, 1, 1, 2, 3]), payloads), max_size=6), cuts, st.integers(1, 30))
def test_frames(frames, cuts, step):
    stream = b"".join(wire.HEADER.pack(kind, number, len(data)) + data for number, (kind, data) in frames)
    asyncio.run(check_frames(spliced(stream, cuts), step))


@seeded
@given(st.lists(st.sampled_from(seeds.RECORDS + seeds.TWINS), min_size=1), st.integers(0, 9), odd, cuts)
def test_trees(records, field, value, cuts):
    (last, data), first = records[-1], list(changes.pack(seeds.RECORDS))
    wrong = [*records[:-1], ([*last[:field], value, *last[field + 1 :]], data)]
    assert check_tree(first, changes.pack(records), changes.pack(wrong), [spliced(first[0], cuts)]) >= 1


@seeded
@given(st.lists(st.binary(max_size=200), min_size=1, max_size=4), cuts)
def test_packs(contents, cuts):
    data, blobs = seeds.pack_of(*contents)
    check_pack(data, intact=blobs)
    check_pack(spliced(data, cuts))
