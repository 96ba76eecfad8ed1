"""`secret ...`: manages the secrets that the proxy adds to a sandbox's requests.

A secret's value is never an argument, because `ps` and the shell's history would show it.
"""

from __future__ import annotations

import base64
import getpass
import os
import re
from typing import Annotated

import typer

from ... import models
from ...client import Client
from ..options import Json, Name, command_group
from ..output.format import print_json, print_table
from ..output.stdio import STDIN, print_line

app = command_group("Manage secrets. The proxy adds them to requests, unseen by the sandbox.")

Key = Annotated[str, typer.Argument(metavar="SECRET", help="The secret's name.")]

MAX_INPUT = 64 << 10


@app.command("set")
def set_secret(
    name: Name,
    key: Key,
    domain: Annotated[
        str | None, typer.Option(metavar="HOST", help="Send it to this domain. Required for a new secret.")
    ] = None,
    header: Annotated[
        str | None, typer.Option(metavar="NAME", help="Set the header's name. Default: Authorization.")
    ] = None,
    bearer: Annotated[bool, typer.Option("--bearer", help="Send it as a bearer token.")] = False,
    basic: Annotated[
        str | None, typer.Option(metavar="USER", help="Send it as this user's password, as git does.")
    ] = None,
) -> None:
    """Add or update a secret. The value is read from stdin."""
    box = Client().sandbox(name, create=False)
    old = box.info().secrets.get(key)
    if not (domain := domain or (old.domain if old else None)):
        raise typer.BadParameter(f"{name} has no secret {key!r} yet, so give --domain.")
    if bearer and basic:
        raise typer.BadParameter("give --bearer or --basic, not both.")
    if os.isatty(STDIN):
        value = getpass.getpass("Value: ").strip()
    else:
        with open(STDIN, encoding="utf-8-sig", errors="replace", closefd=False) as file:
            value = file.read(MAX_INPUT).strip()
    if not (value and value.isascii() and value.isprintable()):
        raise typer.BadParameter("the value on stdin must be one line of ASCII text.")
    if basic:
        value = "Basic " + base64.b64encode(os.fsencode(f"{basic}:{value}")).decode()
    header = header or (old.header if old else "Authorization")
    box.set_secret(key, domain=domain, header=header, value=f"Bearer {value}" if bearer else value)
    print_line(f"Set the secret {key} in {name}.")


@app.command("list")
def list_secrets(name: Name, as_json: Json = False) -> None:
    """List the secrets, without their values."""
    secrets = Client().sandbox(name, create=False).info().secrets
    if as_json:
        return print_json(secrets)
    rows = [(key, secret.domain, secret.header) for key, secret in secrets.items()]
    return print_table(("NAME", "DOMAIN", "HEADER"), rows)


@app.command("rm")
def remove_secret(name: Name, key: Key) -> None:
    """Delete a secret."""
    Client().sandbox(name, create=False).delete_secret(key)


def secrets_from_environment(items: list[str]) -> dict[str, models.SecretArguments]:
    """Parse DOMAIN[,HEADER]=VARIABLE options into secrets, each named after its environment variable."""
    secrets: dict[str, models.SecretArguments] = {}
    for item in items:
        match = re.fullmatch(r"([^,=]+)(?:,([^=]+))?=(\w+)", item)
        if not (match and os.environ.get(match[3])):  # never quote the item: it may be the secret
            detail = "it must be DOMAIN=VARIABLE, and that environment variable must hold the header's value."
            raise typer.BadParameter(detail, param_hint="--secret")
        domain, header, variable = match.groups()
        key = variable if variable not in secrets else f"{variable}-{len(secrets) + 1}"
        value = os.environ[variable]
        secrets[key] = models.SecretArguments(domain=domain, header=header or "Authorization", value=value)
    return secrets
