"""The rules for names, ids and patterns of names. The client checks them without loading the models."""

import re
from collections.abc import Iterable

from .errors import InvalidRequestError

NAME_REGEX = r"[A-Za-z0-9_@][A-Za-z0-9._@-]{0,127}"
NAME_RULE = "1 to 128 of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash"
E2B_PREFIX, VERCEL_PREFIX = "/e2b", "/vercel"
HOST_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,55}[a-z0-9])?"  # the names that fit into a preview's host, PORT-NAME


def is_name(text: str) -> bool:
    return bool(re.fullmatch(NAME_REGEX, text))


def check_name(name: str, what: str = "sandbox name") -> str:
    """Return `name` if it is valid, or raise `invalid_name`. `what` says what kind of name it is."""
    if not is_name(name):
        raise InvalidRequestError("invalid_name", f"{name[:200]!r} is not a {what}. Use {NAME_RULE}.")
    return name


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a name matches one of the patterns, in which one `*` stands for any text."""
    for pattern in patterns:
        start, star, end = pattern.partition("*")
        if name == pattern or (star and name.startswith(start) and name[len(start) :].endswith(end)):
            return True
    return False


def to_e2b_key(token: str) -> str:
    """Write a token in the form of E2B's API keys, which older versions of its SDK insist on."""
    return f"e2b_{token.encode().hex()}"


def from_e2b_key(key: str) -> str:
    """Undo `to_e2b_key`. Any other text is returned as it is."""
    form = re.fullmatch(r"e2b_((?:[0-9a-f]{2})+)", key)
    return bytes.fromhex(form[1]).decode("latin-1") if form else key
