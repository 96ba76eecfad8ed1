"""`ls`, `show` and `stats`. None wakes a sandbox."""

from itertools import islice
from typing import Annotated, cast, get_args

import typer

from ..client import Client
from ..models import SessionInfo, State
from .options import Json, Name
from .rendering import duration, moment, show_json, show_table, size
from .streams import show

SESSIONS_SHOWN = 10
STATES = get_args(State)


def list_sandboxes(
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only names that start so.")] = None,
    state: Annotated[
        str | None, typer.Option(metavar="|".join(STATES), help="Only those in this state.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="KEY[=VALUE]", help="Only those with this label. Repeatable."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List sandboxes, newest first."""
    if state not in (None, *STATES):  # Typer's own check of a choice speaks pydantic's jargon
        raise typer.BadParameter(f"{state!r} is not one of {', '.join(STATES)}.", param_hint="--state")
    wanted = (item.partition("=") for item in label or [])
    labels = {key: value if equals else None for key, equals, value in wanted}
    found = list(Client().sandboxes(prefix=prefix, state=cast(State | None, state), labels=labels))
    if as_json:
        return show_json(found)
    rows = [
        (
            info.name,
            info.state,
            info.image or "default",
            "failed" if info.save_error else info.saved_at,
            info.labels,
        )
        for info in found
    ]
    return show_table(("NAME", "STATE", "IMAGE", "SAVED", "LABELS"), rows)


def show_sandbox(name: Name, as_json: Json = False) -> None:
    """Show a sandbox's state, settings and sessions."""
    box = Client().sandbox(name, create=False)
    info = box.info()
    if as_json:
        return show_json(info.model_dump(exclude={"ignored_settings"}) | {"sessions": list(box.sessions())})
    fields = {"name": name, "state": info.state} | info.model_dump(exclude={"ignored_settings", "session"})
    fields |= {
        "image": info.image or "default",
        "idle_timeout": duration(info.idle_timeout) if info.idle_timeout else "never",
        "max_unattended": duration(info.max_unattended),
        "snapshot_interval": duration(info.snapshot_interval) if info.snapshot_interval else "never",
        "retention": ", ".join(f"{which} for {duration(age)}" for which, age in info.retention),
        "network": " ".join([info.network.mode, *info.network.allow]),
        "secrets": {key: secret.domain for key, secret in info.secrets.items()},
        "services": {key: service.command for key, service in info.services.items()},
        "source": info.source and " ".join([info.source.url, info.source.revision or ""]),
    }
    show_table(("", ""), fields.items())
    if sessions := list(islice(box.sessions(), SESSIONS_SHOWN + 1)):
        show("")
        header = ("STARTED", "ORIGIN", "ENDED", "WHY", "CPU", "MEMORY")
        show_table(header, map(_session_row, sessions[:SESSIONS_SHOWN]))
    if len(sessions) > SESSIONS_SHOWN:
        show("Older sessions are in --json.")
    return None


def show_stats(name: Name, as_json: Json = False) -> None:
    """Show the CPU, memory and disk that a sandbox uses now."""
    box = Client().sandbox(name, create=False)
    stats, info = box.stats(), box.info()
    if as_json:
        return show_json(stats)
    if not stats.running:
        return show(f"{name} is stopped.")
    figures = {
        "cpu": f"{stats.cpu:.2f} of {info.cpus:g} cores",
        "memory": f"{size(stats.memory_bytes or 0)} of {size(info.memory_mb << 20)}",
        "disk": size(stats.disk_bytes or 0) + (f" of {size(info.disk_mb << 20)}" if info.disk_mb else ""),
        "processes": stats.processes,
    }
    return show_table(("", ""), figures.items())


def _session_row(session: SessionInfo) -> tuple[object, ...]:
    why, cpu, memory = session.end_reason, session.cpu_seconds, session.peak_memory_bytes
    if session.lost_since:
        why = f"{why}, unsaved since {moment(session.lost_since)}"
    return (
        session.started_at,
        session.origin,
        session.ended_at,
        why,
        None if cpu is None else f"{cpu:.1f} s",
        None if memory is None else f"{memory >> 20} MB",
    )
