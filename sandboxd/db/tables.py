"""The database's tables. The Alembic revisions in `migrations` create them."""

from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Float,
    Index,
    MetaData,
    String,
    TypeDecorator,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from ..models import ApiState, Origin

ContainerState = Literal["restoring", "dirty", "clean", "removing"]
"""What the files in a sandbox's container are worth. `lifecycle.states` explains each value."""


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """A time that is stored in UTC without a zone, because SQLite cannot store zones."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


class Base(DeclarativeBase):
    metadata = MetaData(naming_convention={"ix": "ix_%(column_0_label)s", "pk": "pk_%(table_name)s"})
    type_annotation_map: ClassVar = {datetime: UtcTime, dict[str, Any]: JSON, int: BigInteger}


class InstallationRow(Base):
    """The installation's identity, in a single row. The store and our containers carry the same id."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)
    database: Mapped[str]
    paired: Mapped[bool]
    """Whether the id has been written to the store."""
    collections: Mapped[int] = mapped_column(default=0)
    """The number of garbage collections. It is raised before the store's count, so a lower number here
    means that the database is an old copy."""
    defaults: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}")
    """The operator's default settings for new sandboxes."""


class SandboxRow(Base):
    """A sandbox. Only `lifecycle.states` changes `state` and `container_state`."""

    __tablename__ = "sandboxes"
    __table_args__ = (
        Index(
            "ix_sandboxes_name",
            "name",
            unique=True,
            sqlite_where=text("state != 'deleted'"),
            postgresql_where=text("state != 'deleted'"),
        ),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    generation: Mapped[int] = mapped_column(default=0)
    """A version number. An update fails if it has changed since the row was read."""
    state: Mapped[ApiState | Literal["paused", "deleted"]] = mapped_column(String, default="stopped")
    created_at: Mapped[datetime] = mapped_column(index=True, default=now)
    settings: Mapped[dict[str, Any]]
    image: Mapped[dict[str, Any]]
    """The image as it was at creation or at the last upgrade, because its tag may move."""
    template: Mapped[dict[str, Any] | None]
    """The `id` and `added_bytes` of the template that the sandbox began from, which may be gone by now."""
    created_by: Mapped[str | None]
    """The name of the limited token that created the sandbox."""
    expiry_from: Mapped[datetime | None] = mapped_column(default=now)
    """When `delete_after` was set, or a later deadline. Earlier time without use does not count."""
    deadline: Mapped[dict[str, Any] | None]
    """A `Deadline`. It is not a setting, so that no fork or template inherits it."""

    secrets: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """The encrypted values, by name. They are never written to the store."""
    ports: Mapped[dict[str, Any]] = mapped_column(default=dict)
    peer_ids: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}")
    """For each host in `network.peers`, the id of its sandbox, since a name can pass to another sandbox."""
    set_up: Mapped[bool] = mapped_column(default=True)
    """False until `source` and `on_create` have succeeded."""

    head: Mapped[str | None]
    saved_at: Mapped[datetime | None]
    save_error: Mapped[str | None]
    published: Mapped[bool] = mapped_column(default=False)
    """Whether the store's record of this sandbox is up to date."""

    container: Mapped[str | None] = mapped_column(index=True)
    runtime: Mapped[str | None]
    """The name of the runtime that has the container."""
    engine: Mapped[str | None]
    """The engine or cluster that has the container. None in a row that version 0.1 wrote."""
    sync_token: Mapped[str | None]
    """The token that the guest must have on disk for the container to be trusted after a reboot."""
    container_image: Mapped[str | None]
    container_state: Mapped[ContainerState | None] = mapped_column("holds", String)
    clean_snapshot: Mapped[str | None] = mapped_column("clean_at")
    """The id of the snapshot that has the same files as the clean container."""
    kept_bytes: Mapped[int] = mapped_column(default=0)
    """How much larger the container's files are than its image."""
    disk_allowance: Mapped[int] = mapped_column(default=0, server_default="0")
    """Bytes that are added to `disk_mb`, because a template's files were restored into the container."""
    unsaved_since: Mapped[datetime | None]

    last_used_at: Mapped[datetime | None]
    """Updated only at a wake and at a stop. In between, the live session knows."""
    session_id: Mapped[str | None]
    session_origin: Mapped[Origin | None] = mapped_column(String)
    paused_at: Mapped[datetime | None]
    """When the sandbox was last paused. This and `paused_until` count only while it is paused."""
    paused_until: Mapped[datetime | None]
    ending: Mapped[dict[str, Any] | None]
    """How the sandbox's processes last ended. See `lifecycle.endings`."""
    failing_services: Mapped[list[str]] = mapped_column(JSON, default=list, server_default="[]")
    """As the session's guest last reported them. Changing this does not raise the generation."""
    owner: Mapped[int | None] = mapped_column("keeper")
    """The id of the daemon that owns the session. None if there is only one daemon."""

    caller: Mapped[str] = mapped_column(default="")
    """The name of the last caller that may have changed files, or empty if it gave none.

    No transition depends on it, so changing it does not raise the generation.
    """
    caller_since: Mapped[datetime] = mapped_column(default=now)


class SessionRow(Base):
    __tablename__ = "sessions"

    id: Mapped[str] = mapped_column(primary_key=True)
    sandbox_id: Mapped[str] = mapped_column(index=True)
    origin: Mapped[Origin] = mapped_column(String)
    started_at: Mapped[datetime] = mapped_column(default=now)
    ended_at: Mapped[datetime | None]
    end_reason: Mapped[str | None]
    lost_since: Mapped[datetime | None]
    cpu_seconds: Mapped[float | None]
    peak_memory_bytes: Mapped[int | None]
    guest_events: Mapped[int] = mapped_column(default=0, server_default="0")
    """The number of the guest's last event that is stored."""


class ConnectionRow(Base):
    __tablename__ = "connections"

    id: Mapped[str] = mapped_column(primary_key=True)
    sandbox_id: Mapped[str] = mapped_column(index=True)
    at: Mapped[datetime]
    host: Mapped[str]
    port: Mapped[int]
    address: Mapped[str | None]
    outcome: Mapped[str]
    reason: Mapped[str]
    secrets: Mapped[list[str]] = mapped_column(JSON)


class SnapshotRow(Base):
    __tablename__ = "snapshots"

    id: Mapped[str] = mapped_column(primary_key=True)
    sandbox_id: Mapped[str] = mapped_column(index=True)
    sandbox: Mapped[str]
    parent: Mapped[str | None] = mapped_column(index=True)
    """The nearest ancestor that has not been deleted."""
    source: Mapped[str | None]
    tree: Mapped[str]
    base: Mapped[str]
    image: Mapped[dict[str, Any]]
    label: Mapped[str | None]
    expires_after: Mapped[float | None] = mapped_column(Float)
    """Seconds without use after which a labelled snapshot is deleted. Each use moves `expires_at`."""
    expires_at: Mapped[datetime | None]
    keep_until: Mapped[datetime | None]
    reason: Mapped[str]
    note: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(index=True)
    size_bytes: Mapped[int]
    stored_bytes: Mapped[int]
    stats: Mapped[dict[str, Any] | None]

    def start_expiry(self, seconds: float | None) -> None:
        self.expires_after, self.expires_at = seconds, now() + timedelta(seconds=seconds) if seconds else None


class TemplateRow(Base):
    """A template. It never changes: replacing it makes a row with another id."""

    __tablename__ = "templates"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True, unique=True)
    created_at: Mapped[datetime]
    tree: Mapped[str]
    base: Mapped[str]
    image: Mapped[dict[str, Any]]
    settings: Mapped[dict[str, Any]]
    size_bytes: Mapped[int]
    added_bytes: Mapped[int]


class EventRow(Base):
    """An event. It names its sandbox, because it outlives that."""

    __tablename__ = "events"
    __table_args__ = (Index("ix_events_sandbox", "sandbox", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    at: Mapped[datetime]
    type: Mapped[str]
    sandbox: Mapped[str]
    sandbox_id: Mapped[str]
    data: Mapped[dict[str, Any]]


class WebhookRow(Base):
    """A webhook. Its secret is derived from its id and the daemon's key, and so is not stored."""

    __tablename__ = "webhooks"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True, unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    url: Mapped[str]
    types: Mapped[list[str]] = mapped_column(JSON)
    delivered: Mapped[int]
    """The id of the event up to which everything has been delivered."""
    last_error: Mapped[str | None]


class TokenRow(Base):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True, unique=True)
    digest: Mapped[str]
    """The SHA-256 of the token. The token itself is not stored."""
    sandboxes: Mapped[list[str]] = mapped_column(JSON)
    read_only: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(index=True, default=now)
    expires_at: Mapped[datetime | None]
    templates: Mapped[list[str]] = mapped_column(JSON, default=list, server_default="[]")
    max_sandboxes: Mapped[int | None]
    max_running: Mapped[int | None]


class AuditEntryRow(Base):
    """An audited call. It names its token and its sandbox, because it outlives both."""

    __tablename__ = "audit_entries"
    __table_args__ = (Index("ix_audit_entries_token_id", "token_id", "routine", "at"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)
    token: Mapped[str]
    token_id: Mapped[str]
    address: Mapped[str | None]
    action: Mapped[str]
    sandbox: Mapped[str | None] = mapped_column(index=True)
    details: Mapped[dict[str, Any]]
    status: Mapped[int]
    routine: Mapped[bool]
    """True for work inside a sandbox, and for a call that changed nothing."""


class ClaimRow(Base):
    """A blob or tree that the running garbage collection must not delete. Only several daemons use this."""

    __tablename__ = "claims"

    id: Mapped[str] = mapped_column(primary_key=True)
    is_tree: Mapped[bool] = mapped_column(primary_key=True)


class PackRow(Base):
    """A pack in the store. With `blobs`, this table is an index that can be rebuilt from the store."""

    __tablename__ = "packs"

    id: Mapped[str] = mapped_column(primary_key=True)
    size: Mapped[int]


class BlobRow(Base):
    __tablename__ = "blobs"
    __table_args__ = (
        Index(
            "ix_blobs_damaged", "damaged", sqlite_where=text("damaged = 1"), postgresql_where=text("damaged")
        ),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    pack: Mapped[str] = mapped_column(index=True)
    start: Mapped[int]
    length: Mapped[int]
    damaged: Mapped[bool]
    """If true, the next capture that finds the same content stores it again."""
