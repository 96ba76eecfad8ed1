from tests.promises import surface


def test_no_promise_is_broken_and_every_new_one_is_pinned():
    current, pinned = surface.current(), surface.pinned()
    assert sorted(pinned - current) == [], "Programs that were written against these would break."
    assert sorted(current - pinned) == [], (
        "If these are to be kept for ever: python -m tests.promises.surface"
    )
