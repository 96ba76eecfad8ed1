"""`expose`, `unexpose`, `ports` and `connections`: the traffic into and out of a sandbox."""

from typing import Annotated

import typer

from ...client import Client
from ...models.destinations import join_port
from ..options import Json, Name
from ..output.format import print_json, print_table
from ..output.stdio import print_line

Port = Annotated[int, typer.Argument(metavar="PORT", min=1, max=65535, help="A port in the sandbox.")]


def expose(
    name: Name,
    port: Port,
    public: Annotated[bool, typer.Option("--public", help="Allow anyone who has the URL.")] = False,
    host: Annotated[
        str | None,
        typer.Option("--host", metavar="HOST", help="The Host that the app sees, such as localhost."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Expose a port at a URL, and print the link that opens it."""
    preview = Client().sandbox(name, create=False).expose(port, public=public, host=host)
    return print_json(preview) if as_json else print_line(preview.link)


def unexpose(
    name: Name,
    port: Annotated[int, typer.Argument(metavar="PORT", min=0, max=65535, help="A port that `ports` lists.")],
) -> None:
    """Stop exposing a port. Its link stops working permanently."""
    Client().sandbox(name, create=False).unexpose(port)


def list_ports(name: Name, as_json: Json = False) -> None:
    """List the exposed ports."""
    previews = Client().sandbox(name, create=False).ports()
    if as_json:
        return print_json(previews)
    rows = [(preview.port, preview.public, preview.link, preview.host) for preview in previews]
    return print_table(("PORT", "PUBLIC", "LINK", "HOST"), rows)


def list_connections(
    name: Name,
    refused: Annotated[bool, typer.Option("--refused", help="List only refused connections.")] = False,
    as_json: Json = False,
) -> None:
    """List a sandbox's outgoing connections, newest first."""
    box = Client().sandbox(name, create=False)
    connections = list(box.connections(outcome="refused" if refused else None))
    if as_json:
        return print_json(connections)
    rows = []
    for entry in connections:
        destination, secrets = join_port(entry.host, entry.port or None), " ".join(entry.secrets) or None
        rows.append((entry.at, destination, entry.outcome, secrets, entry.reason))
    return print_table(("TIME", "TO", "OUTCOME", "SECRETS", "WHY"), rows)
