"""Tokens, what they grant, and the trail of what was done with them."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from .base import YEAR, Name, Reply, Request, matching

OPERATOR = "operator"

NamePattern = Annotated[
    str,
    matching(
        r"(?![.-])(?!.*\*.*\*)[A-Za-z0-9._@*-]{1,128}",
        "a sandbox's name, or a pattern with one * such as ci-*",
    ),
]
Lifetime = Annotated[float, Field(ge=0, le=100 * YEAR)]


def _not_reserved(name: str) -> str:
    if name.lower() == OPERATOR:
        raise ValueError(f"{OPERATOR!r} stands for the daemon's own token. Choose another name")
    return name


class TokenRequest(Request):
    name: Annotated[Name, AfterValidator(_not_reserved)]
    sandboxes: Annotated[list[NamePattern], Field(min_length=1, max_length=100)] = ["*"]
    """The names that it covers. One `*` in each stands for any text."""
    read_only: bool = False
    """If true, it neither changes nor wakes anything."""
    expires_in: Lifetime | None = None
    """Null for never."""


class TokenChanges(Request):
    expires_in: Lifetime | None
    """From now: 0 for at once, null for never."""


class Grant(Reply):
    """What a token lets its holder do."""

    id: str
    name: str
    operator: bool = False
    """Whether it is the daemon's own token."""
    sandboxes: list[str]
    read_only: bool
    expires_at: datetime | None

    def covers(self, name: str) -> bool:
        for pattern in self.sandboxes:
            start, star, end = pattern.partition("*")
            if name == pattern or (star and name.startswith(start) and name[len(start) :].endswith(end)):
                return True
        return False


class TokenInfo(Grant):
    created_at: datetime


class NewToken(TokenInfo):
    token: str = Field(repr=False)
    """What its holder sends. Only its hash is kept, so it is never shown again."""


class AuditEntry(Reply):
    at: datetime
    """When the call arrived."""
    token: str
    """Its name, or `operator`."""
    token_id: str
    address: str | None
    """Where the connection came from."""
    action: str
    """The `operationId` of the route, such as `delete_sandbox`."""
    sandbox: str | None
    details: dict[str, str]
    """Ids, paths and the names of settings. Never a value or a command's text."""
    status: int
    """Of the reply."""
