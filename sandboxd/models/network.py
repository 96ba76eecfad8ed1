"""Where a sandbox may connect, what is added on the way, and who may connect to it."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired, Self, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from .base import FROM_DAEMON, Name, Open, Reply, Request, matching
from .destinations import Rule, host_name, join_port, split_port

NetworkMode = Literal["public", "allowlist", "none", "direct"]
Port = Annotated[int, Field(ge=1, le=65535)]

FRAMING = ("host", "connection", "content-length", "transfer-encoding", "upgrade", "expect", "te", "trailer")


class Network(Request):
    mode: Open[NetworkMode] = "public"
    allow: Annotated[
        list[Annotated[str, AfterValidator(lambda text: Rule.parse(text).text)]], Field(max_length=1000)
    ] = []
    """For `allowlist`: domains, wildcards such as *.example.com, and CIDRs, each with an optional port."""

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if info.context == FROM_DAEMON:  # a later mode may take `allow` too
            return self
        if self.allow and "mode" not in self.model_fields_set:
            self.mode = "allowlist"
        if self.allow and self.mode != "allowlist":
            raise ValueError(f"`allow` is for the mode `allowlist`, and would do nothing in `{self.mode}`")
        return self


class NetworkArguments(TypedDict, total=False):
    mode: NetworkMode
    allow: list[str]


def _domain(text: str) -> str:
    try:
        host, port = split_port(text.strip())
        return join_port(host_name(host), None if port == 443 else port)
    except ValueError:
        raise ValueError("must be one host, such as example.com, with a port unless that is 443") from None


def _header(name: str) -> str:
    if name.lower() in FRAMING:
        raise ValueError(f"{name} belongs to the connection, and cannot be set")
    return name


def _trimmed(value: object) -> object:
    return value.removeprefix("\ufeff").strip() if isinstance(value, str) else value


class Secret(Request):
    """A header that the proxy adds to HTTPS requests for one domain."""

    domain: Annotated[str, AfterValidator(_domain)]
    header: Annotated[
        str, matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}", "a header's name"), AfterValidator(_header)
    ] = "Authorization"
    value: (
        Annotated[str, matching(r"[ -~]{1,16384}", "one line of ASCII text"), BeforeValidator(_trimmed)]
        | None
    ) = Field(default=None, exclude=True, repr=False, json_schema_extra={"writeOnly": True})
    """The header's whole value. Never given back. Without it, the value in force stays."""

    @property
    def destination(self) -> tuple[str, int]:
        host, port = split_port(self.domain)
        return host, port or 443


class SecretArguments(TypedDict):
    domain: str
    header: NotRequired[str]
    value: NotRequired[str]


def _distinct(secrets: dict[str, Secret]) -> dict[str, Secret]:
    first: dict[tuple[str, str], str] = {}
    for name, secret in secrets.items():
        if (other := first.setdefault((secret.domain, secret.header.lower()), name)) != name:
            raise ValueError(f"{other!r} and {name!r} both set {secret.header} for {secret.domain}")
    return secrets


Secrets = Annotated[dict[Name, Secret], Field(max_length=64), AfterValidator(_distinct)]


class Connection(Reply):
    at: datetime
    host: str
    port: int
    address: str | None
    """The one that was judged, unless the name decided."""
    outcome: Open[Literal["allowed", "refused", "failed"]]
    reason: str
    """The rule that decided, or what went wrong."""
    secrets: list[str]
    """The names of those that its requests get."""


class ExposeRequest(Request):
    public: bool = False
    """Whether anyone who has the URL may use it."""


class Preview(Reply):
    port: int
    url: str
    """The same for the sandbox's whole life."""
    public: bool
    key: str | None
    """Opens this preview, and nothing else, until the port is closed. Null if public or withheld."""
    link: str
    """For a browser: the URL, with the key if it needs one."""
