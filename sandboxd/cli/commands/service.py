"""`service ...`."""

from typing import Annotated, Any

import typer

from ...client import Client, Sandbox
from ...errors import NotFoundError
from ..options import Env, Json, Name, User, group, pairs
from ..output.format import echo, show_json, show_table
from ..output.stdio import show

app = group("Keep commands running: they start at every wake, and again after a crash.")

Key = Annotated[str, typer.Argument(metavar="SERVICE", help="The service's name.")]


@app.command("set")
def set_service(
    name: Name,
    key: Key,
    command: Annotated[str, typer.Argument(metavar="COMMAND", help="Text for bash, as one word.")],
    cwd: Annotated[str | None, typer.Option(metavar="DIR", help="Run in this directory.")] = None,
    env: Env = None,
    user: User = None,
    stop_timeout: Annotated[float, typer.Option(metavar="SECONDS", help="From SIGTERM to SIGKILL.")] = 10,
) -> None:
    """Add a service, or replace it."""
    box = Client().sandbox(name, create=False)
    service: dict[str, Any] = {"command": command, "cwd": cwd, "env": pairs(env, "--env"), "user": user}
    services = _in_force(box)
    services[key] = service | {"stop_timeout": stop_timeout}
    box.update(services=services)
    show(f"Set {key} of {name}.")


@app.command("list")
def list_services(name: Name, as_json: Json = False) -> None:
    """List the services, with their states."""
    box = Client().sandbox(name, create=False)
    found, settings = box.services(), _in_force(box)
    if as_json:
        return show_json(found)
    rows = [
        (s.name, s.state, s.started_at, s.restarts, settings.get(s.name, {}).get("command")) for s in found
    ]
    return show_table(("NAME", "STATE", "STARTED", "RESTARTS", "COMMAND"), rows)


@app.command("logs")
def show_logs(
    name: Name,
    key: Key,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new output.")] = False,
) -> None:
    """Print what is kept of a service's output."""
    for event in Client().sandbox(name, create=False).service_logs(key, follow=follow, encoding="base64"):
        echo(event)


@app.command("restart")
def restart(name: Name, key: Key) -> None:
    """Stop a service gracefully, and start it again."""
    Client().sandbox(name, create=False).restart_service(key)


@app.command("rm")
def remove(name: Name, key: Key) -> None:
    """Stop a service, and forget it."""
    box = Client().sandbox(name, create=False)
    if not (services := _in_force(box)).pop(key, None):
        raise NotFoundError("service_not_found", f"{name!r} has no service {key!r}.")
    box.update(services=services)


def _in_force(box: Sandbox) -> dict[str, Any]:
    return {key: service.model_dump() for key, service in box.info().services.items()}
