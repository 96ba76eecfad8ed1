"""Models for a sandbox's network policy, secrets, connection log and exposed ports."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired, Self, TypedDict

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from .base import FROM_DAEMON, Name, Open, Reply, Request, User, matching
from .destinations import Rule, host_name, join_port, split_port

NetworkMode = Literal["public", "allowlist", "none", "direct"]
Port = Annotated[int, Field(ge=1, le=65535)]
RuleText = Annotated[str, AfterValidator(lambda text: Rule.parse(text).text)]
HeaderName = Annotated[str, matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}", "a header's name")]
HeaderValue = Annotated[str, matching(r"[ -~]{1,16384}", "one line of ASCII text")]

FRAMING = ("host", "connection", "content-length", "transfer-encoding", "upgrade", "expect", "te", "trailer")


def _peer_host(host: str) -> str:
    last = host.rpartition(".")[2]
    if host != host_name(host) or not last[0].isalpha() or ":" in host:
        raise ValueError("must be a host name in lower case, such as db")
    if host == "sandbox" or last in ("localhost", "invalid", "arpa"):
        raise ValueError(f"{host!r} has a meaning in every sandbox. Choose another host name")
    return host


PeerHost = Annotated[str, AfterValidator(_peer_host)]


class Network(Request):
    """Where a sandbox may connect to."""

    mode: Open[NetworkMode] = "public"
    """`public` allows any public address, `allowlist` only those that match `allow`, and `none` nothing.

    `direct` gives an ordinary container network with no proxy, if the operator allows that.
    """
    allow: Annotated[list[RuleText], Field(max_length=1000)] = []
    """Domains, wildcards such as *.example.com, and CIDRs, each with an optional port.

    Giving any implies the mode `allowlist`.
    """
    peers: Annotated[dict[PeerHost, Name], Field(max_length=64)] = {}
    """Other sandboxes that this sandbox reaches on any port, each by a host name: `{"db": "shop-db"}`.

    A connection wakes the other sandbox. Peers work in every mode but `direct`.
    """

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if info.context == FROM_DAEMON:  # a newer daemon may have another mode that takes `allow`
            return self
        if self.allow and "mode" not in self.model_fields_set:
            self.mode = "allowlist"
        if self.allow and self.mode != "allowlist":
            raise ValueError(f"`allow` is for the mode `allowlist`, and would do nothing in `{self.mode}`")
        if self.peers and self.mode == "direct":
            raise ValueError("`peers` need the proxy, which `direct` does not use")
        return self


class NetworkArguments(TypedDict, total=False):
    """The fields of `Network`, as the Python client takes them."""

    mode: NetworkMode
    allow: list[str]
    peers: dict[str, str]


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
    """Strip whitespace and a byte order mark, which a value that was read from a file may have."""
    return value.removeprefix("\ufeff").strip() if isinstance(value, str) else value


class Secret(Request):
    """A header that is added to a sandbox's HTTPS requests to one domain. Its value stays outside."""

    domain: Annotated[str, AfterValidator(_domain)]
    """One host, such as api.example.com, with a port unless that is 443."""
    header: Annotated[HeaderName, AfterValidator(_header)] = "Authorization"
    value: Annotated[HeaderValue, BeforeValidator(_trimmed)] | None = Field(
        default=None, exclude=True, repr=False, json_schema_extra={"writeOnly": True}
    )
    """The header's whole value, such as `Bearer ...`. Never returned. Omit it to keep the current value."""

    @property
    def destination(self) -> tuple[str, int]:
        host, port = split_port(self.domain)
        return host, port or 443


class SecretArguments(TypedDict):
    """The fields of `Secret`, as the Python client takes them."""

    domain: str
    header: NotRequired[str]
    value: NotRequired[str]


def _distinct(secrets: dict[str, Secret]) -> dict[str, Secret]:
    """Check that no two secrets set the same header for the same domain."""
    first: dict[tuple[str, str], str] = {}
    for name, secret in secrets.items():
        if (other := first.setdefault((secret.domain, secret.header.lower()), name)) != name:
            raise ValueError(f"{other!r} and {name!r} both set {secret.header} for {secret.domain}")
    return secrets


Secrets = Annotated[dict[Name, Secret], Field(max_length=64), AfterValidator(_distinct)]


class Connection(Reply):
    """An outgoing connection that a sandbox made or tried to make."""

    at: datetime
    host: str
    port: int
    """0 if the lookup of the name was refused, so that no port is known."""
    address: str | None
    """The IP address that was allowed. Null if no connection was made, or only the name was checked."""
    outcome: Open[Literal["allowed", "refused", "failed"]]
    reason: str
    """The rule that allowed or refused the connection, or why it failed."""
    secrets: list[str]
    """The names of the secrets that are added to requests on this connection."""


def _host_header(text: str) -> str:
    host, port = split_port(text.strip())
    name = host_name(host)
    return f"[{name}]" if ":" in name and port is None else join_port(name, port)


class ExposeRequest(Request):
    """Exposes a port of a sandbox at a URL of its own."""

    public: bool = False
    """If true, anyone who has the URL may use it. Otherwise visitors need its key or an API token."""
    host: Annotated[str, AfterValidator(_host_header)] | None = None
    """The `Host` that the app sees, such as `localhost`, for apps that refuse other names.

    By default, the app sees the preview's own host.
    """


class Preview(Reply):
    """An exposed port of a sandbox, and the URL that reaches it."""

    port: int
    url: str
    """The port's URL, which stays the same for the sandbox's whole life."""
    public: bool
    key: str | None
    """The key that opens this one port, until it is closed. Null if public, or for a read-only token."""
    link: str
    """A link for a browser: the URL, with the key if one is needed."""
    host: str | None = None
    """The `Host` that the app sees, or null if it sees the preview's own."""


class SshRequest(Request):
    """Who may log in through one SSH connection."""

    key: Annotated[
        str,
        matching(r"[a-z0-9@.-]{1,100} [A-Za-z0-9+/=]{1,4096}( [^\0\r\n]{0,1000})?", "an OpenSSH public key"),
    ]
    user: User | None = None
