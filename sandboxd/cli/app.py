"""The root of the command line. Commands are registered here in the order that `--help` lists them."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from .commands import (
    admin,
    command,
    exec,
    file,
    forward,
    mcp,
    network,
    sandboxes,
    secret,
    service,
    settings,
    snapshot,
    ssh,
    store,
    terminal,
    token,
)
from .options import command_group
from .output.stdio import print_line

app = command_group(
    "Named, persistent sandboxes. Commands reach the daemon at SANDBOXD_URL. They read its token "
    "from SANDBOXD_TOKEN, or from the data folder, SANDBOXD_DATA_DIR.",
    completion=True,
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print_line(f"sandboxd {version('sandboxd')}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class ServeCommand(TyperCommand):
    """Completes the flags of `serve` in the shell, and imports them only when that is needed."""

    def shell_complete(self, ctx: Any, incomplete: str) -> list[Any]:
        from .commands.serve import app as serve_app

        parser = typer.main.get_command(serve_app)
        return parser.shell_complete(parser.make_context("serve", [], resilient_parsing=True), incomplete)


@app.command(
    cls=ServeCommand,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def serve(ctx: typer.Context) -> None:
    """Run the daemon."""
    # Imported late, and left to parse its own flags, because those are generated from the daemon's code.
    from .commands.serve import app as serve_app

    serve_app(ctx.args, prog_name=ctx.command_path)


app.command("doctor")(admin.doctor)
app.command("create")(settings.create)
app.command("exec", cls=exec.ExecCommand)(exec.execute)
app.command("shell")(terminal.shell)
app.command("ssh", cls=exec.ExecCommand)(ssh.ssh)
app.command("ssh-config")(ssh.print_config)
app.command("ssh-proxy", hidden=True)(ssh.proxy)
app.command("cp")(file.copy)
app.command("ls")(sandboxes.list_sandboxes)
app.command("show")(sandboxes.show_sandbox)
app.command("stats")(sandboxes.show_stats)
app.command("update")(settings.update)
app.command("pause")(sandboxes.pause)
app.command("stop")(sandboxes.stop)
app.command("rm")(sandboxes.remove)
app.command("fork")(sandboxes.fork)
app.command("rollback")(snapshot.rollback)
app.command("forward")(forward.forward)
app.command("expose")(network.expose)
app.command("unexpose")(network.unexpose)
app.command("ports")(network.list_ports)
app.command("connections")(network.list_connections)
app.command("audit")(token.audit)
app.command("mcp")(mcp.serve_mcp)
app.command("build-images")(admin.build_images)
app.add_typer(command.app, name="command")
app.add_typer(file.app, name="file")
app.add_typer(secret.app, name="secret")
app.add_typer(service.app, name="service")
app.add_typer(terminal.app, name="terminal")
app.add_typer(token.app, name="token")
app.add_typer(snapshot.app, name="snapshot")
app.add_typer(store.app, name="store")
