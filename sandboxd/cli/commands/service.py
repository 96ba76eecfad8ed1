"""`service ...`: manages the commands that a sandbox keeps running."""

from typing import Annotated, Any

import typer

from ... import units
from ...client import Client, Sandbox
from ...errors import NotFoundError
from ..options import Cwd, Env, Json, Name, User, command_group, parse_pairs, parse_with
from ..output.format import print_json, print_table, write_event
from ..output.stdio import print_line

app = command_group("Manage services. They start at every wake, and restart after a crash.")

Key = Annotated[str, typer.Argument(metavar="SERVICE", help="The service's name.")]


@app.command("set")
def set_service(
    name: Name,
    key: Key,
    command: Annotated[str, typer.Argument(metavar="COMMAND", help="A bash script, as one argument.")],
    cwd: Cwd = None,
    env: Env = None,
    user: User = None,
    stop_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="Wait this long after SIGTERM before SIGKILL.")
    ] = "10s",
    ready_port: Annotated[
        int | None, typer.Option(metavar="PORT", help="It is ready once this port accepts connections.")
    ] = None,
    ready_command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="It is ready once this script exits with 0.")
    ] = None,
    after: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SERVICE", help="Start once this service is ready, and stop before it. Repeatable."
        ),
    ] = None,
) -> None:
    """Add a service, or replace it."""
    box = Client().sandbox(name, create=False)
    service: dict[str, Any] = {"command": command, "cwd": cwd, "env": parse_pairs(env, "--env"), "user": user}
    services = _service_settings(box)
    has_check = ready_port is not None or ready_command is not None
    ready = {"port": ready_port, "command": ready_command} if has_check else None
    seconds = parse_with(units.parse_duration, stop_timeout, "--stop-timeout")
    services[key] = service | {"stop_timeout": seconds, "ready": ready, "after": after or []}
    box.update(services=services)
    print_line(f"Set the service {key} in {name}.")


@app.command("list")
def list_services(name: Name, as_json: Json = False) -> None:
    """List the services, with their states."""
    box = Client().sandbox(name, create=False)
    services, settings = box.services(), _service_settings(box)
    if as_json:
        return print_json(services)
    commands = {key: service["command"] for key, service in settings.items()}
    rows = [(s.name, s.state, s.ready, s.started_at, s.restarts, commands.get(s.name)) for s in services]
    return print_table(("NAME", "STATE", "READY", "STARTED", "RESTARTS", "COMMAND"), rows)


@app.command("logs")
def show_logs(
    name: Name,
    key: Key,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new output.")] = False,
) -> None:
    """Print a service's stored output."""
    for event in Client().sandbox(name, create=False).service_logs(key, follow=follow, encoding="base64"):
        write_event(dict(event))


@app.command("restart")
def restart(name: Name, key: Key) -> None:
    """Stop a service gracefully, and start it again."""
    Client().sandbox(name, create=False).restart_service(key)


@app.command("rm")
def remove(name: Name, key: Key) -> None:
    """Stop a service, and delete it."""
    box = Client().sandbox(name, create=False)
    services = _service_settings(box)
    if not services.pop(key, None):
        raise NotFoundError("service_not_found", f"{name!r} has no service {key!r}.")
    box.update(services=services)


def _service_settings(box: Sandbox) -> dict[str, Any]:
    return {key: service.model_dump() for key, service in box.info().services.items()}
