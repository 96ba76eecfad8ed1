"""`mcp`."""

from typing import Annotated

import typer

from ...models import check_name
from ..options import Name


def serve_mcp(
    name: Name,
    shell: Annotated[
        str, typer.Option(metavar="NAME", help="The shell whose directory and variables its commands share.")
    ] = "mcp",
) -> None:
    """Give an MCP client a sandbox, over stdin and stdout. Creates it at the first call if need be."""
    check_name(name)
    check_name(shell, "shell's name")

    import asyncio

    from ...adapters.mcp import serve  # the SDK takes longer to load than any other command to run

    asyncio.run(serve(name, shell))
