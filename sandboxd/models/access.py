"""Models for API tokens, what they allow, and the audit trail."""

from datetime import datetime
from typing import Annotated, TypedDict

from pydantic import AfterValidator, Field

from ..names import matches_any
from .base import YEAR, Name, Reply, Request, matching

OPERATOR = "operator"

_PATTERN_RULE = "a name, or a pattern with one * such as ci-*"
NamePattern = Annotated[str, matching(r"(?![.-])(?!.*\*.*\*)[A-Za-z0-9._@*-]{1,128}", _PATTERN_RULE)]
Lifetime = Annotated[float, Field(ge=0, le=100 * YEAR)]
Cap = Annotated[int, Field(ge=0, le=10**9)]


def _not_reserved(name: str) -> str:
    if name.lower() == OPERATOR:
        raise ValueError(f"{OPERATOR!r} stands for the daemon's own token. Choose another name")
    return name


class TokenAllowance(Request):
    templates: Annotated[list[NamePattern], Field(max_length=100)] = []
    """The templates that the token may use: names, or patterns with one `*`."""
    max_sandboxes: Cap | None = None
    """How many sandboxes the token may have. Null for no cap."""
    max_running: Cap | None = None
    """How many of its sandboxes may run at once, not counting paused ones. Null for no cap."""


class TokenArguments(TypedDict, total=False):
    """The fields of `TokenAllowance`, as the Python client takes them."""

    templates: list[str]
    max_sandboxes: int | None
    max_running: int | None


class TokenRequest(TokenAllowance):
    """Creates a token with limited rights."""

    name: Annotated[Name, AfterValidator(_not_reserved)]
    sandboxes: Annotated[list[NamePattern], Field(min_length=1, max_length=100)] = ["*"]
    """The sandboxes that the token may use: names, or patterns with one `*` that matches any text."""
    read_only: bool = False
    """If true, the token cannot change anything or wake a sandbox."""
    expires_in: Lifetime | None = None
    """Seconds until the token expires, or null for never."""


class TokenChanges(TokenAllowance):
    """Changes a token. What is not given stays as it is."""

    expires_in: Lifetime | None = None
    """Seconds from now until the token expires: 0 for at once, null for never."""


class Grant(Reply):
    """What a token allows its holder to do."""

    id: str
    name: str
    operator: bool = False
    """Whether this is the daemon's own token, which may do everything."""
    sandboxes: list[str]
    """The sandboxes that the token may use: names, or patterns with one `*` that matches any text."""
    read_only: bool
    expires_at: datetime | None
    templates: list[str] = []
    """The templates that the token may use: names, or patterns with one `*`."""
    max_sandboxes: int | None = None
    max_running: int | None = None

    def covers(self, name: str) -> bool:
        """Return whether the token may use the sandbox of this name."""
        return matches_any(name, self.sandboxes)


class TokenInfo(Grant):
    """A token with limited rights, without its secret value."""

    created_at: datetime


class NewToken(TokenInfo):
    """A token that was just created, with its secret value."""

    token: str = Field(repr=False)
    """The value to send as a bearer token. Only its hash is stored, so it is never shown again."""


class AuditEntry(Reply):
    """One API call in the audit trail."""

    at: datetime
    """When the call arrived."""
    token: str
    """The name of the caller's token, or `operator` for the daemon's own token."""
    token_id: str
    address: str | None
    """The address that the connection came from."""
    action: str
    """The `operationId` of the route, such as `delete_sandbox`."""
    sandbox: str | None
    """The name of the sandbox that the call was for, if any."""
    details: dict[str, str]
    """Ids, paths and the names of settings. Never their values, or a command's text."""
    status: int
    """The HTTP status of the reply."""
