from datetime import UTC, date, datetime, time, timedelta

import pytest

from sandboxd import units


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "1e3": 1000,
        "30m": 1800,
        " 7D ": 604800,
        "1h30m": 5400,
        "12 hours": 43200,
        "1.5 min": 90,
    }.items(),
)
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


def test_sizes_are_in_the_options_own_unit():
    sizes = [units.parse_size(text, 1 << 20) for text in ("512", "512M", "4G", "4 gb", "1.5GiB")]
    assert sizes == [512, 512, 4096, 4096, 1536]


def test_a_past_time_is_a_date_or_a_duration():
    assert units.parse_past_time("2026-01-31T18:00Z") == datetime(2026, 1, 31, 18, tzinfo=UTC)
    before = datetime.now(UTC)
    found = units.parse_past_time("12 hours ago") + timedelta(hours=12)
    assert before <= found <= datetime.now(UTC)


@pytest.mark.parametrize(("word", "days"), [("today", 0), (" Yesterday", 1)])
def test_a_day_begins_at_local_midnight(word, days):
    before, found, after = date.today(), units.parse_past_time(word), date.today()
    assert found.date() + timedelta(days=days) in (before, after)
    assert (found.time(), found.utcoffset()) == (time.min, found.astimezone().utcoffset())


@pytest.mark.parametrize("parse", [units.parse_duration, units.parse_size, units.parse_past_time])
@pytest.mark.parametrize("text", ["", "soon", "3 months", "1,5h", "4X", "1h-"])
def test_other_text_is_refused_by_name(parse, text):
    with pytest.raises(ValueError, match="is neither"):
        parse(text)
