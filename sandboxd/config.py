"""The daemon's settings. Each is a SANDBOXD_* variable, and a flag of `sandboxd serve`.

The docstring of each field is its text in `sandboxd serve --help`.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .client import data_dir
from .errors import InvalidRequestError
from .models.destinations import Rule, host_name, split_port


def _items(text: str) -> list[str]:
    """Split a list that is separated by commas or spaces."""
    return text.replace(",", " ").split()


def _host_names(value: object) -> object:
    if not isinstance(value, str):
        return value
    return tuple(host_name(split_port(item)[0]) for item in _items(value))


def _words(value: object) -> object:
    return tuple(_items(value)) if isinstance(value, str) else value


def _rules(value: object) -> object:
    return tuple(map(Rule.parse, _items(value))) if isinstance(value, str) else value


def _hosts(value: object) -> object:
    """Parse NAME=HOST[:PORT] pairs."""
    if not isinstance(value, str):
        return value
    pairs = [(name, *split_port(host)) for name, _, host in (item.partition("=") for item in _items(value))]
    if not all(host for _, host, _ in pairs):
        raise ValueError("each must be NAME=HOST or NAME=HOST:PORT")
    return {host_name(name): (host_name(host), port) for name, host, port in pairs}


def _proxy(url: str) -> str:
    url = url if "://" in url else f"http://{url}"
    with suppress(ValueError):
        if (parts := urlsplit(url)).scheme == "http" and parts.hostname and parts.port != 0:
            return url
    raise ValueError("it must be like http://proxy.example.com:3128, with an optional user:password@")


def _preview_url(url: str) -> str:
    if not re.fullmatch(r"https?://\*(\.[a-z0-9-]+)+(:[0-9]{1,5})?/?", url := url.lower()):
        raise ValueError("it must be like https://*.preview.example.com")
    return url


AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Token = Annotated[str, Field(pattern=r"^[ -~]+$"), BeforeValidator(str.strip)]
SecretKey = Annotated[str, Field(min_length=32), BeforeValidator(str.strip)]
Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_words)]
Rules = Annotated[tuple[Rule, ...], NoDecode, BeforeValidator(_rules)]


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SANDBOXD_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=7450, ge=0, le=65535)
    """The port to listen on."""
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_host_names)] = ()
    """Host names by which browsers may reach the web console, besides localhost, separated by commas."""
    data_dir: AbsolutePath = Field(default_factory=data_dir)
    """The folder for the token and, by default, the database and the store."""
    database_url: str | None = None
    """The database, as a postgresql:// URL. By default, SQLite in the data folder."""
    store_url: str | None = None
    """Where snapshots are stored: a folder, or s3://bucket/prefix. By default, store/ in the data folder."""
    token: Token | None = Field(default=None, repr=False)
    """The operator's API token, which may do everything. By default, one is generated at first start."""
    secret_key: SecretKey | None = Field(default=None, repr=False)
    """The key that encrypts secrets: 32 or more random characters. By default, generated at first start."""
    image: str | None = None
    """The image for sandboxes that do not name one. By default, the image that is built at first start."""
    base_image: str = "debian:trixie-slim"
    """The image that the default image is built on, or `bootstrap` to make it from Debian's packages."""
    gone_engines: Words = ()
    """Comma-separated ids of engines that are gone for good, so that their sandboxes wake from snapshots."""
    runtime: Literal["docker", "kubernetes"] = "docker"
    """What runs the sandboxes' containers: docker or kubernetes."""
    shared: bool | None = None
    """Whether other daemons may share this PostgreSQL database and store. By default, only on Kubernetes."""
    lease: float = Field(default=20, ge=2, le=3600)
    """With several daemons: seconds that this one may be silent before the others take over its sandboxes."""
    log_format: Literal["text", "json"] = "text"
    """The log's format: text or json."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    """The lowest level that is logged: debug (a line for each request), info, warning or error."""
    max_running: int = Field(default=200, ge=1)
    """The maximum number of sandboxes that run at once, not counting those that are paused."""
    max_paused_mb: int | None = Field(default=None, ge=0)
    """The memory, in MB, that paused sandboxes may hold. By default, a quarter of the machine's."""
    min_free_memory_mb: int | None = Field(default=None, ge=0)
    """Below this much available memory, paused sandboxes are stopped. By default a tenth, up to 2048 MB."""
    allowed_images: Words = ()
    """Comma-separated patterns, such as debian:*, for the images allowed besides the default. Unset: all."""
    max_cpus: float | None = Field(default=None, ge=0.05, le=1024)
    """The highest value allowed for a sandbox's `cpus`."""
    max_memory_mb: int | None = Field(default=None, ge=64)
    """The highest value allowed for a sandbox's `memory_mb`."""
    max_disk_mb: int | None = Field(default=None, ge=1, le=1 << 30)
    """The highest value allowed for a sandbox's `disk_mb`."""
    audit_max_entries: int = Field(default=50_000, ge=1, le=10**9)
    """Audit entries to keep per token. Routine calls and other changes each get this many."""
    audit_max_age: int = Field(default=90 * 24 * 3600, ge=1, le=10**9)
    """Seconds for which the audit trail keeps an entry."""
    events_max_entries: int = Field(default=500_000, ge=1, le=10**9)
    """The maximum number of events to keep, including those that a webhook has not had yet."""
    events_max_age: int = Field(default=7 * 24 * 3600, ge=1, le=10**9)
    """Seconds for which an event is kept."""
    pool_size: int = Field(default=2, ge=0, le=1000)
    """How many warm containers to start in advance for each image in use, so that sandboxes wake quickly."""
    max_kept: int = Field(default=100, ge=0)
    """The maximum number of stopped containers to keep for a quick wake."""
    max_kept_mb: int = Field(default=20_000, ge=0)
    """The maximum total size of those stopped containers, in MB, not counting their images."""
    template_cache_mb: int = Field(default=20_000, ge=0)
    """The maximum total size, in MB, of the image layers that let sandboxes of templates start quickly."""
    min_free_mb: int = Field(default=1024, ge=0)
    """Below this many MB of free disk, new sandboxes are refused, and kept containers and garbage removed."""
    cache_mb: int = Field(default=2048, ge=0)
    """The maximum size, in MB, of the local cache of an S3 store."""
    gc_interval: float = Field(default=3600, gt=0)
    """Seconds between garbage collections of the snapshot store."""
    pids_limit: int = Field(default=1024, ge=64)
    """The maximum number of processes and threads in one sandbox."""
    allow_ptrace: bool = False
    """Let root in a sandbox trace other users' processes. This weakens isolation, so trust every sandbox."""
    reconcile_interval: float = Field(default=10, gt=0)
    """Seconds between checks that the database agrees with the containers that exist."""
    egress_redirect: bool = True
    """Redirect connections with a helper that has NET_ADMIN. If false, programs must use the proxy."""
    egress_allow_private: Rules = ()
    """Private hosts or CIDRs that sandboxes may reach, each with an optional port, separated by commas."""
    egress_hosts: Annotated[dict[str, tuple[str, int | None]], NoDecode, BeforeValidator(_hosts)] = {}
    """Overrides of DNS for sandboxes' connections: NAME=HOST[:PORT], separated by commas."""
    egress_proxy: Annotated[str, AfterValidator(_proxy)] | None = Field(default=None, repr=False)
    """The URL of an upstream HTTP proxy for sandboxes' connections."""
    egress_no_proxy: Rules = ()
    """Hosts or CIDRs that are reached without the upstream proxy, separated by commas."""
    egress_ca_file: Path | None = None
    """A PEM file of extra certificate authorities, for sandboxes and the daemon's proxy to trust."""
    direct_network: str | None = None
    """The Docker network for sandboxes whose network mode is `direct`. If unset, that mode is refused."""
    preview_url: Annotated[str, AfterValidator(_preview_url)] | None = None
    """The URL of exposed ports, like https://*.preview.example.com. By default, http://*.localhost:PORT."""
    kubernetes_namespace: str = Field(default="sandboxes", pattern=r"^[a-z0-9-]{1,63}$")
    """The namespace of the sandboxes' pods."""
    kubernetes_registry: Annotated[str, AfterValidator(lambda registry: registry.rstrip("/"))] | None = None
    """The registry that `sandboxd build-images` pushed to. If unset, the nodes must have those images."""
    kubernetes_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """The pods' imagePullPolicy."""
    kubernetes_runtime_class: str | None = None
    """The pods' RuntimeClass, such as gvisor or kata."""
    kubernetes_isolation: Literal["interface", "policy", "none"] = "interface"
    """How pods are isolated: `interface` (taking their network down), `policy` (NetworkPolicy) or `none`."""
    kubernetes_request_share: float = Field(default=0.1, gt=0, le=1)
    """The fraction of a sandbox's `cpus` and `memory_mb` that its pod requests."""
    kubernetes_grace: int = Field(default=120, ge=10)
    """Seconds that a deleted or drained pod gets to save its snapshot."""
    kubernetes_node_deadline: int = Field(default=300, ge=0)
    """Seconds that a node may be unreachable before its sandboxes may wake on other nodes."""

    def lease_seconds(self) -> float | None:
        """Return the length of this daemon's lease, or None if it does not share its database."""
        on_postgres = (self.database_url or "").startswith("postgres")
        if self.shared and not on_postgres:
            raise InvalidRequestError("invalid_config", "SANDBOXD_SHARED needs a postgresql:// database.")
        shared = (on_postgres and self.runtime == "kubernetes") if self.shared is None else self.shared
        return self.lease if shared else None
