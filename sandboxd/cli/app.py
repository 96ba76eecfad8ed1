"""The table of commands."""

from typing import Annotated

import typer

from . import (
    access,
    browsing,
    building,
    commands,
    completion,
    copying,
    doctor,
    files,
    listing,
    mcp,
    network,
    running,
    sandboxes,
    secrets,
    services,
    shell,
    snapshots,
    store,
    timeline,
)
from .options import group
from .streams import show

app = group(
    "Named, persistent sandboxes. Commands find the daemon by SANDBOXD_URL, and its token "
    "in SANDBOXD_TOKEN or in the data folder, SANDBOXD_DATA_DIR.",
    completion=True,
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        show(f"sandboxd {version('sandboxd')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(
    cls=completion.ServeCommand,
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def serve(ctx: typer.Context) -> None:
    """Run the daemon."""
    from . import serving  # even its flags come from the daemon's code, so it parses them itself

    serving.app(ctx.args, prog_name=ctx.command_path)


app.command("doctor")(doctor.doctor)
app.command("create")(sandboxes.create)
app.command("exec", cls=running.ExecCommand)(running.execute)
app.command("shell")(shell.shell)
app.command("cp")(copying.copy)
app.command("ls")(listing.list_sandboxes)
app.command("show")(listing.show_sandbox)
app.command("stats")(listing.show_stats)
app.command("update")(sandboxes.update)
app.command("stop")(sandboxes.stop)
app.command("rm")(sandboxes.remove)
app.command("fork")(timeline.fork)
app.command("rollback")(timeline.rollback)
app.command("expose")(network.expose)
app.command("unexpose")(network.unexpose)
app.command("ports")(network.list_ports)
app.command("connections")(network.list_connections)
app.command("audit")(access.audit)
app.command("mcp")(mcp.serve_mcp)
app.command("build-images")(building.build_images)
app.add_typer(commands.app, name="command")
app.add_typer(files.app, name="file")
app.add_typer(secrets.app, name="secret")
app.add_typer(services.app, name="service")
app.add_typer(shell.app, name="terminal")
app.add_typer(access.app, name="token")

snapshot = group("Take snapshots, look inside them, and put files back.")
snapshot.command("create")(snapshots.create)
snapshot.command("list")(snapshots.list_snapshots)
snapshot.command("show")(snapshots.show_snapshot)
snapshot.command("log")(snapshots.log)
snapshot.command("label")(snapshots.relabel)
snapshot.command("rm")(snapshots.remove)
snapshot.command("ls")(browsing.list_entries)
snapshot.command("cat")(browsing.cat)
snapshot.command("diff")(browsing.diff)
snapshot.command("history")(timeline.history)
snapshot.command("restore")(timeline.restore)
snapshot.command("export")(browsing.export)
app.add_typer(snapshot, name="snapshot")
app.add_typer(store.app, name="store")
