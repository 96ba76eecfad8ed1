from contextlib import suppress

import pytest

from tests.soak.model import Model, Violation, digests_of

OLD, NEW = {"f": b"old"}, {"f": b"new"}


def model_after(*calls):
    model = Model("m")
    for state, acknowledged in calls:
        with suppress(ConnectionError), model.becoming(state):
            if not acknowledged:
                raise ConnectionError
    return model


@pytest.mark.parametrize("found", [OLD, {}, None, NEW | {"other": b""}])
def test_only_what_was_acknowledged_may_be_found(found):
    with pytest.raises(Violation):
        model_after((OLD, True), (NEW, True)).observe(digests_of(found))


@pytest.mark.parametrize(("found", "other"), [(OLD, NEW), (NEW, OLD)])
def test_a_failed_call_may_have_happened_or_not_but_not_both(found, other):
    model = model_after((OLD, True), (NEW, False))
    model.observe(digests_of(found))
    with pytest.raises(Violation):
        model.observe(digests_of(other))
