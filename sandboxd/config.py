"""The daemon's settings. Each is a SANDBOXD_* variable, and a flag of `sandboxd serve`."""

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
    return text.replace(",", " ").split()


def _names(value: object) -> object:
    return (
        tuple(host_name(split_port(item)[0]) for item in _items(value)) if isinstance(value, str) else value
    )


def _words(value: object) -> object:
    return tuple(_items(value)) if isinstance(value, str) else value


def _rules(value: object) -> object:
    return tuple(map(Rule.parse, _items(value))) if isinstance(value, str) else value


def _hosts(value: object) -> object:
    if not isinstance(value, str):
        return value
    pairs = [(name, *split_port(place)) for name, _, place in (item.partition("=") for item in _items(value))]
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


Rules = Annotated[tuple[Rule, ...], NoDecode, BeforeValidator(_rules)]


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SANDBOXD_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=7450, ge=0, le=65535)
    """The port to listen on."""
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)] = ()
    """The names by which browsers may reach the console, besides localhost, separated by commas."""
    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Field(
        default_factory=data_dir
    )
    """The folder for the token and, by default, the database and the store."""
    database_url: str | None = None
    """A postgresql:// URL; SQLite in the data folder by default."""
    store_url: str | None = None
    """Where snapshots live: a folder, or s3://bucket/prefix; store/ in the data folder by default."""
    token: Annotated[str, Field(pattern=r"^[ -~]+$"), BeforeValidator(str.strip)] | None = Field(
        default=None, repr=False
    )
    """The token that clients send; made at first start by default."""
    secret_key: Annotated[str, Field(min_length=32), BeforeValidator(str.strip)] | None = Field(
        default=None, repr=False
    )
    """What secrets are encrypted with: 32 or more random characters; made at first start by default."""
    image: str | None = None
    """The image of sandboxes that name none; the one built at first start by default."""
    base_image: str = "debian:bookworm-slim"
    """What the default image is built on; `bootstrap` makes it from Debian's packages instead."""
    gone_engines: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_words)] = ()
    """Ids of engines that are gone for good, separated by commas. Their sandboxes wake from snapshots."""
    runtime: Literal["docker", "kubernetes"] = "docker"
    """What starts containers: docker or kubernetes."""
    shared: bool | None = None
    """Whether other daemons may use the same PostgreSQL and store; by default on Kubernetes only."""
    lease: float = Field(default=20, ge=2, le=3600)
    """Seconds of silence after which the other daemons take this one's place."""
    log_format: Literal["text", "json"] = "text"
    """How the log is written: text or json."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    """The least that is logged: debug, which has a line for each request, info, warning or error."""
    max_running: int = Field(default=200, ge=1)
    """The most sandboxes that run at once."""
    allowed_images: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_words)] = ()
    """The only images besides the default, such as debian:*, separated by commas; any by default."""
    max_cpus: float | None = Field(default=None, ge=0.05, le=1024)
    """The most that a sandbox's `cpus` may be."""
    max_memory_mb: int | None = Field(default=None, ge=64)
    """The most that a sandbox's `memory_mb` may be."""
    max_disk_mb: int | None = Field(default=None, ge=1, le=1 << 30)
    """The most that a sandbox's `disk_mb` may be."""
    audit_max_entries: int = Field(default=50_000, ge=1, le=10**9)
    """How many of a token's changes the audit trail keeps, and as many of its routine calls."""
    audit_max_age: int = Field(default=90 * 24 * 3600, ge=1, le=10**9)
    """Seconds for which the audit trail keeps an entry."""
    pool_size: int = Field(default=2, ge=0, le=1000)
    """How many blank containers wait, for each image in use, to make a wake quick."""
    max_kept: int = Field(default=100, ge=0)
    """The most stopped containers that are kept for a quick wake."""
    max_kept_mb: int = Field(default=20_000, ge=0)
    """How much those containers may hold beyond their images."""
    min_free_mb: int = Field(default=1024, ge=0)
    """Below this much free disk, new sandboxes are refused, and kept containers and garbage are removed."""
    cache_mb: int = Field(default=2048, ge=0)
    """The most that is kept on local disk of an S3 store."""
    gc_interval: float = Field(default=3600, gt=0)
    """Seconds between garbage collections."""
    pids_limit: int = Field(default=1024, ge=64)
    """The most processes and threads in one sandbox."""
    reconcile_interval: float = Field(default=10, gt=0)
    """Seconds between comparisons of the database with the engine."""
    egress_allow_private: Rules = ()
    """Private hosts or CIDRs that sandboxes may reach, each with an optional port, separated by commas."""
    egress_hosts: Annotated[dict[str, tuple[str, int | None]], NoDecode, BeforeValidator(_hosts)] = {}
    """Names that lead elsewhere than DNS says: NAME=HOST[:PORT], separated by commas."""
    egress_proxy: Annotated[str, AfterValidator(_proxy)] | None = Field(default=None, repr=False)
    """An HTTP proxy through which sandboxes' connections go."""
    egress_no_proxy: Rules = ()
    """Hosts or CIDRs that are reached without that proxy."""
    egress_ca_file: Path | None = None
    """More certificate authorities, in PEM, for sandboxes and the daemon's proxy to trust."""
    direct_network: str | None = None
    """The Docker network of sandboxes whose network mode is `direct`. Without it that mode is refused."""
    preview_url: Annotated[str, AfterValidator(_preview_url)] | None = None
    """Where previews are, such as https://*.preview.example.com; http://*.localhost:PORT by default."""
    kubernetes_namespace: str = Field(default="sandboxes", pattern=r"^[a-z0-9-]{1,63}$")
    """The namespace of the sandboxes' pods."""
    kubernetes_registry: Annotated[str, AfterValidator(lambda place: place.rstrip("/"))] | None = None
    """Where `sandboxd build-images` pushed to; the nodes have those images by default."""
    kubernetes_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """The pods' imagePullPolicy."""
    kubernetes_runtime_class: str | None = None
    """The pods' RuntimeClass, such as gvisor or kata."""
    kubernetes_isolation: Literal["interface", "policy", "none"] = "interface"
    """What cuts pods off: taking their `interface` down, a NetworkPolicy (`policy`), or `none`."""
    kubernetes_request_share: float = Field(default=0.1, gt=0, le=1)
    """The part of a sandbox's cpus and memory_mb that its pod requests."""
    kubernetes_grace: int = Field(default=120, ge=10)
    """Seconds that a deleted or drained pod has for its snapshot."""
    kubernetes_node_deadline: int = Field(default=300, ge=0)
    """Seconds after a node is marked unreachable until its sandboxes wake elsewhere."""

    def lease_seconds(self) -> float | None:
        """None for a daemon that is alone."""
        on_server = (self.database_url or "").startswith("postgres")
        if self.shared and not on_server:
            raise InvalidRequestError("invalid_config", "SANDBOXD_SHARED needs a postgresql:// database.")
        shared = on_server and self.runtime == "kubernetes" if self.shared is None else self.shared
        return self.lease if shared else None
