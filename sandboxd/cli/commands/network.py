"""`expose`, `unexpose`, `ports` and `connections`."""

from typing import Annotated

import typer

from ...client import Client
from ...models.destinations import join_port
from ..options import Json, Name
from ..output.format import show_json, show_table
from ..output.stdio import show

Port = Annotated[int, typer.Argument(metavar="PORT", min=1, max=65535, help="In the sandbox.")]


def expose(
    name: Name,
    port: Port,
    public: Annotated[bool, typer.Option("--public", help="Let in anyone who has the URL.")] = False,
    as_json: Json = False,
) -> None:
    """Give a port a URL, and print the link that opens it."""
    preview = Client().sandbox(name, create=False).expose(port, public=public)
    return show_json(preview) if as_json else show(preview.link)


def unexpose(name: Name, port: Port) -> None:
    """Close a port's URL. Its link stops working for good."""
    Client().sandbox(name, create=False).unexpose(port)


def list_ports(name: Name, as_json: Json = False) -> None:
    """List the exposed ports."""
    found = Client().sandbox(name, create=False).ports()
    if as_json:
        return show_json(found)
    return show_table(("PORT", "PUBLIC", "LINK"), [(each.port, each.public, each.link) for each in found])


def list_connections(
    name: Name,
    refused: Annotated[bool, typer.Option("--refused", help="Only those that were refused.")] = False,
    as_json: Json = False,
) -> None:
    """List where a sandbox connected, newest first."""
    found = list(Client().sandbox(name, create=False).connections(outcome="refused" if refused else None))
    if as_json:
        return show_json(found)
    rows = [
        (each.at, join_port(each.host, each.port), each.outcome, " ".join(each.secrets) or None, each.reason)
        for each in found
    ]
    return show_table(("TIME", "TO", "OUTCOME", "SECRETS", "WHY"), rows)
