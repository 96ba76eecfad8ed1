"""`template ...`: makes, lists and deletes templates."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from ... import models
from ...client import Client
from ..errors import run_for_each
from ..options import Json, command_group
from ..output.format import format_size, print_json, print_table, suggest_command
from ..output.stdio import print_build_output, print_line
from ..references import REFERENCE_FORMS
from .secret import secrets_from_environment
from .settings import Secrets, takes_settings

app = command_group("Manage templates: files and settings that new sandboxes begin with.")

TemplateName = Annotated[str, typer.Argument(metavar="TEMPLATE", help="The template's name.")]


@app.command("create")
@takes_settings
def create_template(
    name: TemplateName,
    sandbox: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this sandbox as it is now.")
    ] = None,
    snapshot: Annotated[
        str | None,
        typer.Option("--snapshot", metavar="SNAPSHOT", help=f"Use this snapshot: {REFERENCE_FORMS}."),
    ] = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Make or replace a template, with a sandbox's files and settings. Options override those settings."""
    if (sandbox is None) == (snapshot is None):
        raise typer.BadParameter("give either --sandbox or --snapshot.")
    _report(Client().put_template(name, sandbox=sandbox, snapshot=snapshot, **settings), as_json)


@app.command("build")
@takes_settings
def build_template(
    name: TemplateName,
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="Start from this image.")
    ] = None,
    dockerfile: Annotated[
        Path | None,
        typer.Option("--dockerfile", "-f", metavar="FILE", help="Build the image from this file."),
    ] = None,
    context: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder that it copies from. Default: its own.")
    ] = None,
    script: Annotated[Path | None, typer.Option(metavar="FILE", help="Then run this bash script.")] = None,
    run: Annotated[
        list[str] | None, typer.Option(metavar="COMMAND", help="Then run this command. Repeatable.")
    ] = None,
    secret: Secrets = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Make or replace a template, from an image or a Dockerfile, and a script."""
    if image and dockerfile:
        raise typer.BadParameter("give either --image or --dockerfile.")
    if context and not dockerfile:
        raise typer.BadParameter("--context needs --dockerfile.")
    try:
        steps = ([script.read_text("utf-8-sig")] if script else []) + (run or [])
    except UnicodeDecodeError:
        raise typer.BadParameter(f"{script} is not UTF-8 text.", param_hint="--script") from None
    settings |= {"secrets": secrets_from_environment(secret)} if secret else {}
    client = Client()
    if dockerfile:
        image = client.build_template_image(name, dockerfile, context=context, on_output=print_build_output)
    _report(
        client.build_template(
            name, "\n".join(steps) or None, image=image, on_output=print_build_output, **settings
        ),
        as_json,
    )


@app.command("prepare")
def prepare_template(name: TemplateName) -> None:
    """Build the built-in template `base`, `python` or `vercel` now, and not at its first use."""
    Client().prepare_template(name, on_output=print_build_output)
    print_line(f"The template {name} is ready.")


@app.command("list")
def list_templates(as_json: Json = False) -> None:
    """List templates, newest first."""
    templates = list(Client().templates())
    if as_json:
        return print_json(templates)
    rows = [(t.name, t.image, format_size(t.size_bytes), t.cached, t.created_at) for t in templates]
    return print_table(("NAME", "IMAGE", "SIZE", "CACHED", "CREATED"), rows)


@app.command("show")
def show_template(name: TemplateName, as_json: Json = False) -> None:
    """Show a template's image and settings."""
    info = Client().template(name)
    if as_json:
        return print_json(info)
    fields = info.model_dump(include={"name", "created_at", "image", "image_id", "cached"})
    return print_table(("", ""), (fields | {"size": format_size(info.size_bytes)} | info.settings).items())


@app.command("rm")
def remove_templates(
    names: Annotated[list[str], typer.Argument(metavar="TEMPLATE", help="The templates.")],
) -> None:
    """Delete templates. Their sandboxes keep all their files."""
    client = Client()

    def remove_one(name: str) -> None:
        client.delete_template(name)
        print_line(f"Deleted the template {name}.")

    run_for_each(names, remove_one)


def _report(info: models.TemplateInfo, as_json: bool) -> None:
    if as_json:
        return print_json(info)
    files = f", with {format_size(info.size_bytes)} of files besides its image" if info.size_bytes else ""
    intro = f"Saved the template {info.name}{files}. To use it:"
    return suggest_command(intro, "create", "NAME", "--template", info.name)
