from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Index, MetaData, String, TypeDecorator, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from ..models import Origin, State

# restoring: being filled; never capture it.
# dirty:     has run since the head; the newest files are here, so never replace it.
# clean:     stopped after the snapshot `clean_at`; a cache.
Holds = Literal["restoring", "dirty", "clean"]


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zones, so none is stored anywhere."""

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
    """One row. The store holds the same id, and containers carry it as a label."""

    __tablename__ = "installation"

    id: Mapped[str] = mapped_column(primary_key=True)
    database: Mapped[str]
    paired: Mapped[bool]
    """Whether the store is known to have the id."""
    collections: Mapped[int] = mapped_column(default=0)
    """Raised before the store's count is, so only an earlier copy of the database has less."""


class SandboxRow(Base):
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
    """Every change is a compare-and-set on this."""
    state: Mapped[State | Literal["deleted"]] = mapped_column(String, default="stopped")
    created_at: Mapped[datetime] = mapped_column(index=True, default=now)
    settings: Mapped[dict[str, Any]]
    image: Mapped[dict[str, Any]]
    """As it was at creation, since tags move."""

    secrets: Mapped[dict[str, Any]] = mapped_column(default=dict)
    """Their values by name, encrypted. The store has only their rules."""
    ports: Mapped[dict[str, Any]] = mapped_column(default=dict)
    set_up: Mapped[bool] = mapped_column(default=True)
    """False while `source` or `on_create` has yet to succeed."""

    head: Mapped[str | None]
    saved_at: Mapped[datetime | None]
    save_error: Mapped[str | None]
    published: Mapped[bool] = mapped_column(default=False)
    """Whether the store's record of this sandbox is up to date."""

    container: Mapped[str | None] = mapped_column(index=True)
    runtime: Mapped[str | None]
    """The kind that has its container."""
    engine: Mapped[str | None]
    """The engine or cluster that has its container. A row from before this column has none."""
    sync_token: Mapped[str | None]
    """What its guest must have stored, for the container to be trusted after a reboot."""
    container_image: Mapped[str | None]
    holds: Mapped[Holds | None] = mapped_column(String)
    clean_at: Mapped[str | None]
    kept_bytes: Mapped[int] = mapped_column(default=0)
    """What a clean container holds beyond its image."""
    unsaved_since: Mapped[datetime | None]

    last_used_at: Mapped[datetime | None]
    """As of the last wake or stop."""
    session_id: Mapped[str | None]
    session_origin: Mapped[Origin | None] = mapped_column(String)
    keeper: Mapped[int | None]
    """Among several daemons, the lease of the one that looks after the session."""

    caller: Mapped[str] = mapped_column(default="")
    """Empty for all that give no name. No transition depends on it, so it is outside the generation."""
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
    """The nearest ancestor that is left."""
    source: Mapped[str | None]
    tree: Mapped[str]
    base: Mapped[str]
    image: Mapped[dict[str, Any]]
    label: Mapped[str | None]
    keep_until: Mapped[datetime | None]
    reason: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(index=True)
    size_bytes: Mapped[int]
    stored_bytes: Mapped[int]


class TokenRow(Base):
    __tablename__ = "tokens"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True, unique=True)
    digest: Mapped[str]
    """The SHA-256 of its value, which is kept nowhere."""
    sandboxes: Mapped[list[str]] = mapped_column(JSON)
    read_only: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(index=True, default=now)
    expires_at: Mapped[datetime | None]


class AuditEntryRow(Base):
    """It has names, since it outlives both the token and the sandbox."""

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
    """Work inside a sandbox, or a call that changed nothing."""


class ClaimRow(Base):
    """Used only by several daemons, during a collection."""

    __tablename__ = "claims"

    id: Mapped[str] = mapped_column(primary_key=True)
    is_tree: Mapped[bool] = mapped_column(primary_key=True)


class PackRow(Base):
    """This table and the next are an index of the store, and can be rebuilt from it."""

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
    """Then the next capture that meets the same content stores it again."""
