"""`mcp`: serves a sandbox to an MCP client. The server itself is in `adapters.mcp`."""

from typing import Annotated

import typer

from ...names import check_name
from ..options import Name

Shell = Annotated[str, typer.Option(metavar="NAME", help="Run the client's commands in this named shell.")]


def serve_mcp(name: Name, shell: Shell = "mcp") -> None:
    """Serve a sandbox to an MCP client, over stdin and stdout.

    The first tool call creates the sandbox if it does not exist.
    """
    check_name(name)
    check_name(shell, "shell's name")

    import asyncio

    from ...adapters.mcp import serve  # imported late, because the MCP SDK is very slow to load

    asyncio.run(serve(name, shell))
