"""The root of the command line."""

from collections import UserDict
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from .errors import exit_on_error
from .options import command_group
from .output.stdio import print_line
from .parsing import ExecCommand

# Each command's function or group in `commands/`, in the order that `--help` lists them.
COMMANDS = {
    "doctor": "admin.doctor",
    "create": "settings.create",
    "exec": "exec.execute",
    "code": "code.run_code",
    "shell": "terminal.shell",
    "ssh": "ssh.ssh",
    "ssh-config": "ssh.print_config",
    "ssh-proxy": "ssh.proxy",
    "cp": "file.copy",
    "ls": "sandboxes.list_sandboxes",
    "list": "sandboxes.list_sandboxes",
    "show": "sandboxes.show_sandbox",
    "stats": "sandboxes.show_stats",
    "update": "settings.update",
    "pause": "sandboxes.pause",
    "deadline": "sandboxes.deadline",
    "stop": "sandboxes.stop",
    "rm": "sandboxes.remove",
    "fork": "sandboxes.fork",
    "rollback": "snapshot.rollback",
    "upgrade": "upgrade.upgrade",
    "timeline": "timeline.show_timeline",
    "events": "events.show_events",
    "forward": "forward.forward",
    "expose": "network.expose",
    "unexpose": "network.unexpose",
    "ports": "network.list_ports",
    "connections": "network.list_connections",
    "audit": "token.audit",
    "mcp": "mcp.serve_mcp",
    "e2b-env": "e2b.print_variables",
    "build-images": "admin.build_images",
    "command": "command.app",
    "context": "code.app",
    "file": "file.app",
    "secret": "secret.app",
    "service": "service.app",
    "terminal": "terminal.app",
    "token": "token.app",
    "template": "template.app",
    "webhook": "events.app",
    "defaults": "defaults.app",
    "snapshot": "snapshot.app",
    "store": "store.app",
}
OPTIONS: dict[str, dict[str, Any]] = {
    "exec": {"cls": ExecCommand},
    "ssh": {"cls": ExecCommand},
    "ssh-proxy": {"hidden": True},
    "list": {"hidden": True},
}
SNAPSHOT_VERBS = ("diff", "export", "history", "log", "restore")
"""Commands of `snapshot` that people try without that word."""


class _LazyCommands(UserDict[str, Any]):
    """Imports and builds each command at its first use. All of them would take longer than most do to run."""

    def __getitem__(self, name: str) -> Any:
        if self.data[name] is None:
            module, _, attribute = COMMANDS[name].partition(".")
            target = getattr(import_module(f".commands.{module}", __package__), attribute)
            parent = command_group("")
            if isinstance(target, typer.Typer):
                parent.add_typer(target, name=name)
            else:
                parent.command(name, **OPTIONS.get(name, {}))(target)
            self.data[name] = typer.main.get_group(parent).commands[name]
        return self.data[name]


class _Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = _LazyCommands({**self.commands, **dict.fromkeys(COMMANDS)})

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for flag in self.get_params(ctx):  # Typer would load pydantic to check a default of None
            flag.default = False
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in SNAPSHOT_VERBS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean 'snapshot {args[0]}'?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with exit_on_error():  # inside Typer's own handler, which would make exit code 1 of a closed pipe
            return super().invoke(ctx)


app = command_group(
    "Named, persistent sandboxes. Commands reach the daemon at SANDBOXD_URL. They read its token "
    "from SANDBOXD_TOKEN, or from the data folder, SANDBOXD_DATA_DIR.",
    completion=True,
    cls=_Root,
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
