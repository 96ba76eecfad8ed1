"""`create` and `update`: the commands that turn options into a sandbox's settings."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer

from ... import models, units
from ...client import Client
from ...errors import NotFoundError, PermissionDeniedError
from ..options import Env, Json, Name, parse_pairs, parse_seconds, parse_with
from ..output.format import print_json
from ..output.stdio import print_build_output, print_line, print_message
from ..references import REFERENCE_FORMS
from .secret import secrets_from_environment

Cpus = Annotated[float | None, typer.Option(metavar="N", help="Limit it to this many CPU cores.")]
Memory = Annotated[
    str | None,
    typer.Option("--memory-mb", "--memory", metavar="SIZE", help="Limit its memory, in MB or such as 4G."),
]
IdleTimeout = Annotated[
    str | None, typer.Option(metavar="DURATION|never", help="Count it as idle after this long without use.")
]
PauseFor = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Stop after this long paused. --idle-timeout alone sets it to 0."),
]
MaxUnattended = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Limit how long background work keeps it awake.")
]
SnapshotInterval = Annotated[
    str | None, typer.Option(metavar="DURATION|never", help="While it runs, save changes within this long.")
]
RetentionAll = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Keep every snapshot up to this age.")
]
RetentionHourly = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Keep one snapshot an hour up to this age.")
]
RetentionDaily = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Keep one snapshot a day up to this age.")
]
Disk = Annotated[
    str | None,
    typer.Option("--disk-mb", "--disk", metavar="SIZE|none", help="Limit its files, in MB or such as 10G."),
]
NetworkMode = Annotated[
    str | None,
    typer.Option("--network", metavar="public|allowlist|none|direct", help="Set where it may connect."),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="RULE", help="Allowlist a domain, *.domain or CIDR; :port is optional. Repeatable."),
]
Peers = Annotated[
    list[str] | None,
    typer.Option(
        "--peer", metavar="HOST=SANDBOX", help="Reach another sandbox by this host name. Repeatable."
    ),
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE", help="Set a label. Repeatable.")
]


DeleteAfter = Annotated[
    str | None,
    typer.Option(metavar="DURATION|never", help="Delete it after this long without use, such as 30d."),
]
Secrets = Annotated[
    list[str] | None,
    typer.Option(metavar="DOMAIN[,HEADER]=VARIABLE", help="Add a secret from a variable. Repeatable."),
]


def _parse_settings(
    env: Env = None,
    label: Labels = None,
    cpus: Cpus = None,
    memory_mb: Memory = None,
    idle_timeout: IdleTimeout = None,
    pause_for: PauseFor = None,
    max_unattended: MaxUnattended = None,
    delete_after: DeleteAfter = None,
    snapshot_interval: SnapshotInterval = None,
    retention_all: RetentionAll = None,
    retention_hourly: RetentionHourly = None,
    retention_daily: RetentionDaily = None,
    disk_mb: Disk = None,
    network: NetworkMode = None,
    allow: Allow = None,
    peer: Peers = None,
    service: Annotated[
        list[str] | None, typer.Option(metavar="NAME=COMMAND", help="Keep this command running. Repeatable.")
    ] = None,
) -> dict[str, Any]:
    return _build_settings(
        idle_timeout,
        snapshot_interval,
        delete_after,
        disk_mb,
        network=_drop_none(mode=network, allow=allow, peers=parse_pairs(peer, "--peer") or None) or None,
        services={key: {"command": text} for key, text in parse_pairs(service, "--service").items()} or None,
        env=parse_pairs(env, "--env") or None,
        labels=parse_pairs(label, "--label") or None,
        cpus=cpus,
        memory_mb=parse_with(_megabytes, memory_mb, "--memory-mb"),
        pause_for=parse_with(units.parse_duration, pause_for, "--pause-for"),
        max_unattended=parse_with(units.parse_duration, max_unattended, "--max-unattended"),
        retention=_retention_ages(all=retention_all, hourly=retention_hourly, daily=retention_daily) or None,
    )


def takes_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `_parse_settings` to a command, which gets their result as its `**settings`."""
    *own, _ = inspect.signature(command, eval_str=True).parameters.values()
    shared = inspect.signature(_parse_settings, eval_str=True).parameters

    def with_settings(**arguments: Any) -> None:
        settings = _parse_settings(**{name: arguments.pop(name) for name in shared})
        command(**arguments, **settings)

    with_settings.__doc__, parameters = command.__doc__, [*own, *shared.values()]
    with_settings.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    with_settings.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_settings


@takes_settings
def create(
    name: Name,
    image: Annotated[str | None, typer.Option("--image", metavar="IMAGE", help="Use this image.")] = None,
    template: Annotated[
        str | None, typer.Option(metavar="NAME", help="Start with this template's files and settings.")
    ] = None,
    from_snapshot: Annotated[
        str | None, typer.Option(metavar="SNAPSHOT", help=f"Start from this snapshot: {REFERENCE_FORMS}.")
    ] = None,
    secret: Secrets = None,
    source: Annotated[str | None, typer.Option(metavar="URL", help="Clone this git repository.")] = None,
    revision: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this branch, tag or commit.")
    ] = None,
    depth: Annotated[int | None, typer.Option(metavar="N", help="Fetch only this many commits.")] = None,
    tarball: Annotated[str | None, typer.Option(metavar="URL", help="Unpack this tarball.")] = None,
    strip_components: Annotated[
        int | None, typer.Option(metavar="N", help="Strip this many leading directories from the tarball.")
    ] = None,
    source_path: Annotated[str | None, typer.Option(metavar="DIR", help="Clone or unpack it here.")] = None,
    on_create: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run this once, when the source is in place.")
    ] = None,
    persistent: Annotated[bool | None, typer.Option(help="Keep its files when it stops.")] = None,
    wake: Annotated[bool, typer.Option(help="Start it now.")] = True,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Create a sandbox, unless it exists, and wake it."""
    origin = _drop_none(revision=revision, depth=depth, strip_components=strip_components, path=source_path)
    if (source and tarball) or (origin and not (source or tarball)):
        raise typer.BadParameter("give either --source or --tarball, with the options that go with it.")
    origin |= _drop_none(url=source or tarball, type=tarball and "tarball")
    settings |= _drop_none(image=image, template=template, from_snapshot=from_snapshot, persistent=persistent)
    settings |= _drop_none(
        secrets=secrets_from_environment(secret or []) or None, source=origin or None, on_create=on_create
    )
    client = Client()
    if template:
        with suppress(NotFoundError, PermissionDeniedError):  # an existing sandbox needs no template
            client.prepare_template(template, on_output=print_build_output)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        box = client.sandbox(name, wake=wake, **settings)
    for warning in caught:
        print_message(str(warning.message))
    if as_json:
        print_json(box.info())
    else:
        print_line(f"Created {name}." if box.created else f"{name} already exists.")


def update(
    name: Name,
    env: Env = None,
    unset_env: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a variable.")] = None,
    label: Labels = None,
    unset_label: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a label.")] = None,
    cpus: Cpus = None,
    memory_mb: Memory = None,
    idle_timeout: IdleTimeout = None,
    pause_for: PauseFor = None,
    max_unattended: MaxUnattended = None,
    delete_after: DeleteAfter = None,
    snapshot_interval: SnapshotInterval = None,
    retention_all: RetentionAll = None,
    retention_hourly: RetentionHourly = None,
    retention_daily: RetentionDaily = None,
    disk_mb: Disk = None,
    network: NetworkMode = None,
    allow: Allow = None,
    disallow: Annotated[list[str] | None, typer.Option(metavar="RULE", help="Remove an allow rule.")] = None,
    peer: Peers = None,
    unset_peer: Annotated[list[str] | None, typer.Option(metavar="HOST", help="Remove a peer.")] = None,
    as_json: Json = False,
) -> None:
    """Change a sandbox's settings.

    Variables, labels, network rules, peers and retention ages that you do not name stay as they are.
    """
    box = Client().sandbox(name, create=False)
    before = box.info()
    ages = _retention_ages(all=retention_all, hourly=retention_hourly, daily=retention_daily)
    peers = _edit_mapping(before.network.peers, parse_pairs(peer, "--peer"), unset_peer or [])
    changes = _build_settings(
        idle_timeout,
        snapshot_interval,
        delete_after,
        disk_mb,
        network=_edit_network(before.network, network, allow or [], disallow or [], peers),
        env=_edit_mapping(before.env, parse_pairs(env, "--env"), unset_env or []),
        labels=_edit_mapping(before.labels, parse_pairs(label, "--label"), unset_label or []),
        cpus=cpus,
        memory_mb=parse_with(_megabytes, memory_mb, "--memory-mb"),
        pause_for=parse_with(units.parse_duration, pause_for, "--pause-for"),
        max_unattended=parse_with(units.parse_duration, max_unattended, "--max-unattended"),
        retention=before.retention.model_dump() | ages if ages else None,
    )
    if not changes:
        raise typer.BadParameter("name at least one setting to change.")
    after = box.update(**changes)
    if before.pause_for and not after.pause_for and pause_for is None:
        print_message(f"{name} will now stop when idle. To have it paused instead, also give --pause-for.")
    return print_json(after) if as_json else print_line(f"Updated {name}.")


def _build_settings(
    idle_timeout: str | None,
    snapshot_interval: str | None,
    delete_after: str | None,
    disk_mb: str | None,
    **others: object,
) -> dict[str, Any]:
    """Return the settings that the user gave, for the API.

    Options that are None were not given, and are left out. The four named options also accept `never` or
    `none`, which must be sent as null.
    """
    settings = _drop_none(**others)
    if idle_timeout is not None:
        settings["idle_timeout"] = parse_seconds(idle_timeout, "--idle-timeout")
    if snapshot_interval is not None:
        settings["snapshot_interval"] = parse_seconds(snapshot_interval, "--snapshot-interval")
    if delete_after is not None:
        settings["delete_after"] = parse_seconds(delete_after, "--delete-after")
    if disk_mb is not None:
        settings["disk_mb"] = (
            None if units.means_no_limit(disk_mb) else parse_with(_megabytes, disk_mb, "--disk-mb")
        )
    return settings


def _megabytes(text: str) -> int:
    return units.parse_size(text, 1 << 20)


def _retention_ages(**ages: str | None) -> dict[str, Any]:
    return _drop_none(
        **{key: parse_with(units.parse_duration, age, f"--retention-{key}") for key, age in ages.items()}
    )


def _edit_network(
    old: models.Network, mode: str | None, added: list[str], removed: list[str], peers: dict[str, str] | None
) -> dict[str, Any] | None:
    """Return the network setting after the options that change it, or None if none was given."""
    if unknown := set(removed) - set(old.allow):
        raise typer.BadParameter(f"{min(unknown)!r} is not one of its rules.", param_hint="--disallow")
    if not (mode or added or removed):
        return None if peers is None else old.model_dump() | {"peers": peers}
    rules = [rule for rule in old.allow if rule not in removed] if mode in (None, "allowlist") else []
    return {
        "mode": mode or "allowlist",
        "allow": list(dict.fromkeys(rules + added)),
        "peers": old.peers if peers is None else peers,
    }


def _drop_none(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _edit_mapping(old: dict[str, str], new: dict[str, str], removed: list[str]) -> dict[str, str] | None:
    """Return `old` with keys set and removed, or None if there is nothing to change."""
    if not new and not removed:
        return None
    return {key: value for key, value in old.items() if key not in removed} | new
