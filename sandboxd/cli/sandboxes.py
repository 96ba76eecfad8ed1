"""`create`, `update`, `stop` and `rm`."""

import warnings
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ..client import Client, IgnoredSettingsWarning, Sandbox
from ..errors import ConnectionFailedError, SandboxdError, UnauthorizedError
from .failures import explain
from .options import Env, Json, Name, Names, pairs, seconds
from .rendering import show_json
from .streams import say, show

Cpus = Annotated[float | None, typer.Option(metavar="N", help="The most cores that it may use.")]
Memory = Annotated[int | None, typer.Option(metavar="MB", help="The most memory that it may use.")]
IdleTimeout = Annotated[
    str | None, typer.Option(metavar="SECONDS|never", help="Stop after this long without use.")
]
MaxUnattended = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="How long background work may keep it awake.")
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", "-l", metavar="KEY=VALUE", help="Set a label. Repeatable.")
]


def create(
    name: Name,
    image: Annotated[str | None, typer.Option("--image", metavar="IMAGE", help="Any Linux image.")] = None,
    env: Env = None,
    label: Labels = None,
    cpus: Cpus = None,
    memory_mb: Memory = None,
    idle_timeout: IdleTimeout = None,
    max_unattended: MaxUnattended = None,
    persistent: Annotated[bool | None, typer.Option(help="Whether its files outlive a stop.")] = None,
    wake: Annotated[bool, typer.Option(help="Whether to start it now.")] = True,
    as_json: Json = False,
) -> None:
    """Create a sandbox, unless it exists, and wake it."""
    settings = _given(
        idle_timeout,
        image=image,
        env=pairs(env, "--env") or None,
        labels=pairs(label, "--label") or None,
        cpus=cpus,
        memory_mb=memory_mb,
        max_unattended=max_unattended,
        persistent=persistent,
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", IgnoredSettingsWarning)
        box = Client().sandbox(name, wake=wake, **settings)
    for warning in caught:
        say(str(warning.message))
    if as_json:
        show_json(box.info())
    else:
        show(f"Created {name}." if box.created else f"{name} already exists.")


def update(
    name: Name,
    env: Env = None,
    unset_env: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a variable.")] = None,
    label: Labels = None,
    unset_label: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a label.")] = None,
    cpus: Cpus = None,
    memory_mb: Memory = None,
    idle_timeout: IdleTimeout = None,
    max_unattended: MaxUnattended = None,
    as_json: Json = False,
) -> None:
    """Change a sandbox's settings. Variables and labels that are not named stay."""
    box = Client().sandbox(name, create=False)
    before = box.info()
    changes = _given(
        idle_timeout,
        env=_edited(before.env, pairs(env, "--env"), unset_env or []),
        labels=_edited(before.labels, pairs(label, "--label"), unset_label or []),
        cpus=cpus,
        memory_mb=memory_mb,
        max_unattended=max_unattended,
    )
    if not changes:
        raise typer.BadParameter("name at least one setting to change.")
    after = box.update(**changes)
    if as_json:
        show_json(after)
    else:
        show(f"Updated {name}.")


def stop(
    names: Names,
    evict: Annotated[bool, typer.Option("--evict", help="Also remove the container.")] = False,
) -> None:
    """Snapshot and stop sandboxes. Any use wakes them again."""

    def stop_one(box: Sandbox) -> None:
        kept = box.stop(evict=evict).persistent
        show(f"Stopped {box.name}." if kept else f"Stopped and deleted {box.name}, which was not persistent.")

    _each(names, stop_one)


def remove(names: Names) -> None:
    """Delete sandboxes, with their files and snapshots."""

    def remove_one(box: Sandbox) -> None:
        box.delete()
        show(f"Deleted {box.name}.")

    _each(names, remove_one)


def _each(names: list[str], act: Callable[[Sandbox], None]) -> None:
    """One sandbox's failure does not spare the rest."""
    client, failed = Client(), False
    for name in names:
        try:
            act(client.sandbox(name, create=False))
        except (ConnectionFailedError, UnauthorizedError):
            raise
        except SandboxdError as error:
            explain(error)
            failed = True
    raise typer.Exit(int(failed))


def _given(idle_timeout: str | None, **settings: object) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if value is not None}
    if idle_timeout is not None:  # the one setting whose null means something
        given["idle_timeout"] = seconds(idle_timeout, "--idle-timeout")
    return given


def _edited(old: dict[str, str], new: dict[str, str], removed: list[str]) -> dict[str, str] | None:
    if not new and not removed:
        return None
    return {key: value for key, value in old.items() if key not in removed} | new
