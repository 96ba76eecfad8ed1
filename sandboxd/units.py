"""Reads durations, sizes and times as people type them, for both command-line programs.

Each function raises ValueError, with a message for the user.
"""

import re
from datetime import datetime, time, timedelta

SECONDS = {
    name: length
    for length, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
    }.items()
    for name in names.split()
}
DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+) ?([a-z]+) ?"
SIZE = re.compile(r"(\d+(?:\.\d*)?) ?([kmgt])(?:i?b)?")
DAYS_AGO = {"today": 0, "yesterday": 1}
MAX_TEXT = 100


def means_no_limit(text: str) -> bool:
    return text.strip().lower() in ("never", "none")


def parse_duration(text: str) -> float:
    """Return the seconds in a number, or in a duration such as `30m`, `1h30m` or `12 hours`."""
    typed = text.strip().lower()
    try:
        if len(typed) < MAX_TEXT and re.fullmatch(f"(?:{DURATION_PART})+", typed):
            return sum(float(number) * SECONDS[unit] for number, unit in re.findall(DURATION_PART, typed))
        return float(typed)
    except (KeyError, ValueError):
        raise ValueError(
            f"{text[:MAX_TEXT]!r} is neither seconds nor a duration such as 30m, 12h or 7d."
        ) from None


def parse_size(text: str, unit: int = 1) -> int:
    """Return a size such as `512M` or `4G` as a number of `unit` bytes. A bare number is in that unit."""
    try:
        if size := SIZE.fullmatch(text.strip().lower()):
            return round(float(size[1]) * (1024 << 10 * "kmgt".index(size[2])) / unit)
        return int(text)
    except (OverflowError, ValueError):
        raise ValueError(
            f"{text[:MAX_TEXT]!r} is neither a whole number nor a size such as 512M or 4G."
        ) from None


def parse_past_time(text: str) -> datetime:
    """Return the time that `2026-01-31 18:00`, `yesterday` or a duration before now stands for."""
    typed, now = text.strip().lower(), datetime.now().astimezone()
    try:
        if typed in DAYS_AGO:
            return datetime.combine(now - timedelta(days=DAYS_AGO[typed]), time.min).astimezone()
        if re.match(r"\d{4}-", typed):
            return datetime.fromisoformat(typed.upper()).astimezone()
        return now - timedelta(seconds=abs(parse_duration(typed.removesuffix(" ago"))))
    except (OverflowError, ValueError):
        problem = "is neither a duration such as 12h nor a time such as yesterday or '2026-01-31 18:00'"
        raise ValueError(f"{text[:MAX_TEXT]!r} {problem}.") from None
