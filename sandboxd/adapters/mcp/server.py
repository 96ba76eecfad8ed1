"""The MCP server: registers the tools, and serves them on stdin and stdout."""

import asyncio
import inspect
import os
import signal
from importlib.metadata import version
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from .tools import Tools

INSTRUCTIONS = """\
These tools work in {name!r}, a Linux sandbox apart from the user's computer. Its files and installed \
programs are still there in later conversations. Its processes are paused while it is idle, and end \
after a long pause."""

READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
ADDITIVE = ToolAnnotations(destructive_hint=False, open_world_hint=False)
DESTRUCTIVE = ToolAnnotations(destructive_hint=True, open_world_hint=False)
OPEN_WORLD = ToolAnnotations(destructive_hint=True, open_world_hint=True)


class _Server(MCPServer):
    async def call_tool(self, name: str, arguments: dict[str, Any], *args: Any, **options: Any) -> Any:
        """Refuse unknown arguments. The SDK drops them silently, so a model would think that they applied."""
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := arguments.keys() - known):
                accepted = ", ".join(known) or "no arguments"
                raise ToolError(f"Unknown argument {min(unknown)[:100]!r}: {name} takes {accepted}.")
        return await super().call_tool(name, arguments, *args, **options)


def build(tools: Tools) -> MCPServer:
    """Create a server that offers these tools, each with hints on what it may change."""
    instructions = INSTRUCTIONS.format(name=tools.name)
    server = _Server("sandboxd", version=version("sandboxd"), instructions=instructions, log_level="WARNING")
    for tool, hints in (
        (tools.bash, OPEN_WORLD),
        (tools.run_code, OPEN_WORLD),
        (tools.read_file, READ_ONLY),
        (tools.write_file, DESTRUCTIVE),
        (tools.edit_file, DESTRUCTIVE),
        (tools.snapshot, ADDITIVE),
        (tools.list_snapshots, READ_ONLY),
        (tools.rollback, DESTRUCTIVE),
        (tools.expose, ADDITIVE),
    ):
        server.add_tool(tool, description=inspect.getdoc(tool), annotations=hints, structured_output=False)
    return server


async def serve(name: str, shell: str) -> None:
    """Serve a sandbox until stdin ends or a signal arrives. Either way, kill the commands that still run."""
    tools = Tools(name, shell)
    signalled: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, signalled.put_nowait, number)

    async def exit_on_signal() -> None:
        number = await signalled.get()
        await tools.close()
        os._exit(128 + number)  # the SDK's thread that reads standard input cannot be interrupted

    signal_watcher = asyncio.create_task(exit_on_signal())
    try:
        await build(tools).run_stdio_async()
    finally:
        await tools.close()
        signal_watcher.cancel()
