"""The daemon's settings. Each is a SANDBOXD_* variable, and a flag of `sandboxd serve`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from .client import data_dir


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SANDBOXD_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(default=7450, ge=0, le=65535)
    """The port to listen on."""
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
    image: str | None = None
    """The image of sandboxes that name none; the one built at first start by default."""
    base_image: str = "debian:bookworm-slim"
    """What the default image is built on; `bootstrap` makes it from Debian's packages instead."""
    runtime: Literal["docker"] = "docker"
    """What starts containers."""
    max_running: int = Field(default=200, ge=1)
    """The most sandboxes that run at once."""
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
