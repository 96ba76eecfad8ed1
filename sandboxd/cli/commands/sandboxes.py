"""`ls`, `show`, `stats`, `pause`, `deadline`, `stop`, `rm` and `fork`: work on whole sandboxes.

`ls`, `show` and `stats` never wake a sandbox.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

import typer

from ... import models
from ...client import Client
from ...errors import NotFoundError
from ...names import check_name
from ..errors import run_for_each
from ..options import Json, Name, Names, parse_seconds
from ..output.format import (
    format_duration,
    format_size,
    format_time,
    plural,
    print_json,
    print_table,
    suggest_command,
)
from ..output.stdio import print_line, sanitize
from ..selection import (
    DryRun,
    OlderThan,
    Prefix,
    SomeNames,
    UnusedFor,
    WithLabel,
    check_one_way,
    exit_after,
    parse_selector,
    print_outcome,
)
from .settings import NetworkMode

MAX_SESSIONS_SHOWN = 10
STATES = ("starting", "running", "stopping", "stopped", "paused")


def list_sandboxes(
    prefix: Prefix = None,
    state: Annotated[str | None, typer.Option(metavar="|".join(STATES), help="Only in this state.")] = None,
    label: WithLabel = None,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="Only with this image.")
    ] = None,
    older_than: OlderThan = None,
    unused_for: UnusedFor = None,
    sort: Annotated[
        str, typer.Option(metavar="created|last-used", help="Put the latest of this first.")
    ] = "created",
    as_json: Json = False,
) -> None:
    """List sandboxes, newest first."""
    state = state and state.strip().lower()
    if state not in (None, *STATES):  # checked here, because Typer's own message is pydantic jargon
        raise typer.BadParameter(f"{state!r} is not one of {', '.join(STATES)}.", param_hint="--state")
    if (order := sort.lower().replace("-", "_")) not in ("created", "last_used"):
        raise typer.BadParameter(f"{sort!r} is neither created nor last-used.", param_hint="--sort")
    filters: dict[str, Any] = {"state": "running", "paused": True} if state == "paused" else {"state": state}
    filters |= {"sort": order, **parse_selector(label, prefix, older_than, unused_for, image)}
    sandboxes = list(Client().sandboxes(**filters))
    if as_json:
        return print_json(sandboxes)
    return print_table(
        ("NAME", "STATE", "IMAGE", "SAVED", "LAST USE", "LABELS"), map(_sandbox_row, sandboxes)
    )


def show_sandbox(name: Name, as_json: Json = False) -> None:
    """Show a sandbox's state, settings and sessions."""
    box = Client().sandbox(name, create=False)
    info = box.info()
    if as_json:
        return print_json(
            info.model_dump(exclude={"ignored_settings", "notices"}) | {"sessions": list(box.sessions())}
        )
    fields = {"name": name, "state": info.state} | info.model_dump(
        exclude={"ignored_settings", "notices", "image_outdated", "session", "paused"}
    )
    fields |= {
        "state": _state(info),
        "pause_for": format_duration(info.pause_for),
        "image": _image(info),
        "deadline": _deadline(info),
        "failing_services": " ".join(info.failing_services) or None,
        "delete_after": format_duration(info.delete_after) if info.delete_after else "never",
        "idle_timeout": format_duration(info.idle_timeout) if info.idle_timeout else "never",
        "max_unattended": format_duration(info.max_unattended),
        "snapshot_interval": format_duration(info.snapshot_interval) if info.snapshot_interval else "never",
        "retention": ", ".join(
            f"at most {value}" if rule == "count" else f"{rule} for {format_duration(value)}"
            for rule, value in info.retention.model_dump().items()
        ),
        "network": " ".join([info.network.mode, *info.network.allow]),
        "peers": " ".join(f"{host}={peer}" for host, peer in info.network.peers.items()) or None,
        "secrets": {key: secret.domain for key, secret in info.secrets.items()},
        "services": {key: service.command for key, service in info.services.items()},
        "source": info.source and " ".join([info.source.url, info.source.revision or ""]),
    }
    print_table(("", ""), fields.items())
    if sessions := list(islice(box.sessions(), MAX_SESSIONS_SHOWN + 1)):
        print_line("")
        header = ("STARTED", "ORIGIN", "ENDED", "WHY", "CPU", "MEMORY")
        print_table(header, map(_session_row, sessions[:MAX_SESSIONS_SHOWN]))
    if len(sessions) > MAX_SESSIONS_SHOWN:
        print_line("Older sessions are in --json.")
    return None


def show_stats(name: Name, as_json: Json = False) -> None:
    """Show the CPU, memory and disk that a sandbox uses now."""
    box = Client().sandbox(name, create=False)
    stats, info = box.stats(), box.info()
    if as_json:
        return print_json(stats)
    if not stats.running:
        return print_line(f"{name} is stopped.")
    disk_limit = f" of {format_size(info.disk_mb << 20)}" if info.disk_mb else ""
    usage = {
        "cpu": f"{stats.cpu:.2f} of {info.cpus:g} cores",
        "memory": f"{format_size(stats.memory_bytes or 0)} of {format_size(info.memory_mb << 20)}",
        "disk": format_size(stats.disk_bytes or 0) + disk_limit,
        "processes": stats.processes,
    }
    return print_table(("", ""), usage.items())


def pause(names: Names) -> None:
    """Snapshot sandboxes and freeze their processes. Any use resumes them."""
    client = Client()

    def pause_one(name: str) -> None:
        info = client.sandbox(name, create=False).pause()
        print_line(
            f"Paused {name}." if info.paused else f"{name} is {info.state}, so there is nothing to pause."
        )

    run_for_each(names, pause_one)


def deadline(
    name: Name,
    duration: Annotated[
        str, typer.Argument(metavar="DURATION|never", help="How long it may run, such as 30m.")
    ],
    action: Annotated[Literal["pause", "stop", "delete"], typer.Option(help="What happens then.")] = "pause",
) -> None:
    """Have a sandbox paused, stopped or deleted after a time, even if it is in use."""
    box, seconds = Client().sandbox(name, create=False), parse_seconds(duration, "DURATION")
    info = box.clear_deadline() if seconds is None else box.set_deadline(seconds, action)
    print_line(f"Deadline of {name}: {_deadline(info) or 'none'}.")


def _deadline(info: models.SandboxInfo) -> str | None:
    if not (limit := info.deadline):
        return None
    is_counting = info.state == "running" and not info.paused
    action = "pause" if limit.action == "delete" and limit.renewed else limit.action
    if is_counting and limit.at:
        return f"{action} at {format_time(limit.at)}"
    return f"{action} {format_duration(limit.seconds)} after its next wake"


def stop(
    names: SomeNames = None,
    evict: Annotated[bool, typer.Option("--evict", help="Also remove the container.")] = False,
    label: WithLabel = None,
    prefix: Prefix = None,
    older_than: OlderThan = None,
    unused_for: UnusedFor = None,
    dry_run: DryRun = False,
) -> None:
    """Snapshot and stop sandboxes, by name or by conditions. Any use wakes them again."""
    check_one_way(names, selector := parse_selector(label, prefix, older_than, unused_for))
    client, report = Client(), print_outcome(dry_run, stops=True)
    if not names:
        return exit_after(client.stop_sandboxes(evict=evict, dry_run=dry_run, on_outcome=report, **selector))

    def stop_one(name: str) -> None:
        if client.sandbox(name, create=False).stop(evict=evict).persistent:
            print_line(f"Stopped {name}.")
        else:
            print_line(f"Stopped and deleted {name}, which was not persistent.")

    return run_for_each(names, partial(_pretend, client, report) if dry_run else stop_one)


def remove(
    names: SomeNames = None,
    purge: Annotated[bool, typer.Option("--purge", help="Delete their labelled snapshots too.")] = False,
    label: WithLabel = None,
    prefix: Prefix = None,
    older_than: OlderThan = None,
    unused_for: UnusedFor = None,
    dry_run: DryRun = False,
) -> None:
    """Delete sandboxes, by name or by conditions, with their files and unlabelled snapshots."""
    check_one_way(names, selector := parse_selector(label, prefix, older_than, unused_for))
    client, report = Client(), print_outcome(dry_run, stops=False)
    if not names:
        return exit_after(
            client.delete_sandboxes(purge=purge, dry_run=dry_run, on_outcome=report, **selector)
        )

    def remove_one(name: str) -> None:
        # List these before the lookup, so that none belongs to a new sandbox that reuses the name.
        leftovers = list(client.snapshots(sandbox=check_name(name))) if purge else []
        try:
            box = client.sandbox(name, create=False)
        except NotFoundError:
            if not leftovers:
                raise
            for info in leftovers:
                client.snapshot(info.id).delete()
            return print_line(f"Deleted the {plural(len(leftovers), 'snapshot')} left of {name}.")
        box.delete(purge=purge)
        print_line(f"Deleted {name}.")
        if labels := [repr(info.label) for info in client.snapshots(sandbox=name) if info.label]:
            whose = f"of an earlier {name} " if purge else ""
            intro = f"Labelled snapshots {whose}stay: {', '.join(labels)}. To delete them too:"
            suggest_command(sanitize(intro), "rm", "--purge", name)
        return None

    return run_for_each(names, partial(_pretend, client, report) if dry_run else remove_one)


def fork(
    name: Name,
    new: Annotated[str, typer.Argument(metavar="NEW", help="The new sandbox's name.")],
    inherit_secrets: Annotated[bool, typer.Option("--inherit-secrets", help="Copy the secrets too.")] = False,
    network: NetworkMode = None,
    as_json: Json = False,
) -> None:
    """Create a sandbox from another's current files and settings."""
    changes: dict[str, Any] = {"network": {"mode": network}} if network else {}
    original = Client().sandbox(name, create=False)
    box = original.fork(check_name(new), inherit_secrets=inherit_secrets, **changes)
    return print_json(box.info()) if as_json else print_line(f"Forked {name} as {new}.")


def _pretend(client: Client, report: Callable[[models.FleetOutcome], None], name: str) -> None:
    report(models.FleetOutcome.of(client.sandbox(name, create=False).info()))


def _image(info: models.SandboxInfo) -> str:
    return (info.image or "default") + (" (outdated)" if info.image_outdated else "")


def _state(info: models.SandboxInfo) -> str:
    return "paused" if info.paused else info.state


def _sandbox_row(info: models.SandboxInfo) -> tuple[object, ...]:
    saved = "failed" if info.save_error else info.saved_at
    failing = f" ({', '.join(info.failing_services)} failing)" if info.failing_services else ""
    return info.name, _state(info) + failing, _image(info), saved, info.last_used_at, info.labels


def _session_row(session: models.SessionInfo) -> tuple[object, ...]:
    reason = session.end_reason
    why = f"{reason}, unsaved since {format_time(session.lost_since)}" if session.lost_since else reason
    cpu = None if session.cpu_seconds is None else f"{session.cpu_seconds:.1f} s"
    memory = None if session.peak_memory_bytes is None else f"{session.peak_memory_bytes >> 20} MB"
    return session.started_at, session.origin, session.ended_at, why, cpu, memory
