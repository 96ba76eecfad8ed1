"""Parses and merges text files that are lists of records."""

import re
from collections.abc import Callable, Mapping

Records = dict[str, str]
"""Each record's text, by a key that identifies it."""


def merge_records(
    base: Mapping[str, str],
    user: Mapping[str, str],
    image: Mapping[str, str],
    *,
    merge_one: Callable[[str, str, str], str] = lambda base, user, image: user,
) -> Records:
    """Apply the image's changes to the user's records. `merge_one` gets a record that both have changed."""
    merged = {}
    for key in {**user, **image}:
        old, own, new = base.get(key), user.get(key), image.get(key)
        if own == old:
            record = new
        elif own is None or new is None or new in (old, own):
            record = own
        else:
            record = merge_one(old or "", own, new)
        if record is not None:
            merged[key] = record
    return merged


def lines(text: str, key: Callable[[str], str] = str) -> Records:
    return {key(line): f"{line}\n" for line in text.split("\n") if line}


def paragraphs(text: str, *key_fields: str) -> Records:
    """Parse Debian's control format, in which an empty line ends a record."""
    found = [part.strip("\n") + "\n\n" for part in text.split("\n\n") if part.strip()]
    return {" ".join(field(record, name) for name in key_fields): record for record in found}


def field(record: str, name: str) -> str:
    """Return a field of a record in the control format, with the lines that continue it."""
    match = re.search(rf"^{name}:(.*(?:\n[ \t].*)*)", record, re.MULTILINE)
    return match[1].strip() if match else ""
