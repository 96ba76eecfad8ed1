"""The MCP tools. The model reads their docstrings, and the descriptions of their arguments."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any

from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent
from pydantic import Field

from ...client import AsyncClient, AsyncSandbox
from ...errors import NotFoundError, SandboxdError
from ..commands import join_lines, result_notes, run_cancellable
from . import cells, files

MAX_OUTPUT = 16 << 10  # of each stream
MAX_TIMEOUT = 24 * 3600
MAX_LISTED_SNAPSHOTS = 50
PROGRESS_INTERVAL = 2

Timeout = Annotated[float, Field(gt=0, le=MAX_TIMEOUT, description="The time limit in seconds.")]
FilePath = Annotated[
    str,
    Field(description="The file's path. Prefer an absolute one: a relative path ignores any earlier `cd`."),
]
Label = Annotated[
    str | None, Field(description="A name for the snapshot. Only a snapshot without one expires.")
]


class Tools:
    """The tools for the sandbox `name`. `shell` names both the shell of commands and the context of code."""

    def __init__(self, name: str, shell: str) -> None:
        self.name = name
        self._shell = shell
        self._client: AsyncClient | None = None
        self._box: AsyncSandbox | None = None
        self._commands: set[asyncio.Task[Any]] = set()
        self._write_lock = asyncio.Lock()  # clients call in parallel, and one edit must not undo another

    async def bash(
        self,
        command: Annotated[str, Field(min_length=1, description="The bash script to run.")],
        context: Context,
        timeout: Timeout = 300,
    ) -> CallToolResult:
        """Run a command with bash in the sandbox, and get its output and exit code.

        - The directory, variables and functions carry over to later calls. Shell options and jobs do not.
        - There is no terminal, and stdin is empty. Start a server with &, and send its output to a file.
        - After `timeout` the command and all that it started are killed.
        - Long output is cut to its start and its end. For the rest, send it to a file and read that.
        """
        async with self._sandbox() as box, self._track_command(context):
            result = await run_cancellable(
                box, command, shell=self._shell, timeout=timeout, max_output=MAX_OUTPUT
            )
        status = " ".join([f"Exit code {result.exit_code}.", *result_notes(result)])
        text = join_lines(result.stdout, result.stderr and f"[stderr]\n{result.stderr}", f"[{status}]")
        return CallToolResult(content=[TextContent(type="text", text=text)], is_error=result.exit_code != 0)

    async def run_code(
        self,
        code: Annotated[str, Field(min_length=1, description="The Python code to run.")],
        context: Context,
        timeout: Timeout = 300,
    ) -> CallToolResult:
        """Run Python in the sandbox as a notebook cell, and get its output, its last value and its charts.

        - Variables and imports carry over to later calls.
        - After `timeout` the cell is interrupted, and the variables stay.
        - It needs ipykernel. If that is missing, install it with pip.
        """
        async with self._sandbox() as box, self._track_command(context):
            result = await box.run_code(code, context=self._shell, timeout=timeout)
        return cells.for_model(result, MAX_OUTPUT)

    async def read_file(
        self,
        path: FilePath,
        start_line: Annotated[int, Field(ge=1, description="The line to start at, counted from 1.")] = 1,
        max_lines: Annotated[int, Field(ge=1)] = 2000,
    ) -> str | Image:
        """Read a text file in the sandbox, a page at a time, or look at a PNG, JPEG, GIF or WebP image."""
        async with self._sandbox() as box, aclosing(box.stream_file(path)) as parts:
            return await files.read_for_model(parts, start_line, max_lines)

    async def write_file(self, path: FilePath, content: str) -> str:
        """Create or replace a text file in the sandbox. Missing directories are made."""
        async with self._sandbox() as box, self._write_lock:
            written = await box.write_file(path, content)
        return f"Wrote {written.size} bytes to {written.path}."

    async def edit_file(
        self,
        path: FilePath,
        old_text: Annotated[str, Field(min_length=1, description="The exact text to replace.")],
        new_text: str,
        replace_all: bool = False,
    ) -> str:
        """Replace text in a file in the sandbox. Unless `replace_all`, `old_text` must occur only once."""
        old, new = old_text.encode(), new_text.encode()  # edit bytes, to preserve the rest in any encoding
        async with self._sandbox() as box, self._write_lock:
            async with aclosing(box.stream_file(path)) as parts:
                content = await files.read_all(parts, files.MAX_EDITED)
            if not (count := content.count(old)):
                raise ToolError("`old_text` is not in the file. Spaces and line ends must match too.")
            if count > 1 and not replace_all:
                raise ToolError(f"`old_text` occurs {count} times. Give more of it, or set `replace_all`.")
            files.check_size(len(content) + count * (len(new) - len(old)), files.MAX_EDITED)
            written = await box.write_file(path, content.replace(old, new))
        return f"Replaced {count} in {written.path}."

    async def snapshot(self, label: Label = None) -> str:
        """Save all of the sandbox's files, so that `rollback` can return to them. Processes keep running."""
        async with self._sandbox() as box:
            return f"Took snapshot {(await box.snapshot(label)).id}."

    async def list_snapshots(self) -> str:
        """List the sandbox's latest snapshots, automatic ones too: id, time, reason and label."""
        lines: list[str] = []
        async with self._sandbox() as box, aclosing(box.snapshots()) as snapshots:
            async for info in snapshots:
                if len(lines) == MAX_LISTED_SNAPSHOTS:
                    lines.append("[Older ones are left out.]")
                    break
                label = f" {info.label!r}" if info.label else ""
                created = info.created_at.isoformat(timespec="seconds")
                lines.append(f"{info.id} {created} {info.reason}{label}")
        return "\n".join(lines) or "There are no snapshots yet."

    async def rollback(self, snapshot: Annotated[str, Field(description="A snapshot's id.")]) -> str:
        """Restore all of the sandbox's files from a snapshot, and end its processes.

        The current files are saved first, so this can be undone.
        """
        async with self._sandbox() as box:
            replaced = (await box.rollback(snapshot)).replaced_snapshot
        undo = f" To undo that, roll back to {replaced}." if replaced else ""
        return f"Rolled back to {snapshot}.{undo}"

    async def expose(self, port: Annotated[int, Field(ge=1, le=65535)]) -> str:
        """Get a private link that lets the user's browser reach a web server on a port in the sandbox."""
        async with self._sandbox() as box:
            for preview in await box.ports():
                if preview.port == port:  # exposing it again would make a public port private
                    return preview.link
            return (await box.expose(port)).link

    async def close(self) -> None:
        """Kill the commands that still run."""
        for task in self._commands:
            task.cancel()
        await asyncio.gather(*self._commands, return_exceptions=True)
        if self._client:
            await self._client.close()

    @asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[AsyncSandbox]:
        """Yield the sandbox, and turn our errors into tool errors.

        The sandbox is looked up at the first tool call, because MCP clients start their servers early,
        perhaps before the daemon.
        """
        try:
            self._client = self._client or AsyncClient()
            self._box = self._box or await _get_or_create(self._client, self.name)
            yield self._box
        except SandboxdError as error:
            if error.code == "sandbox_not_found":
                self._box = None
                detail = f"Sandbox {self.name!r} has been deleted. The next call makes an empty one."
                raise ToolError(detail) from error
            raise ToolError(error.detail) from error

    @asynccontextmanager
    async def _track_command(self, context: Context) -> AsyncIterator[None]:
        """Register a running command so that `close` can cancel it, and report progress while it runs.

        MCP clients give up on a call that reports no progress.
        """

        async def report() -> None:
            for seconds in itertools.count(PROGRESS_INTERVAL, PROGRESS_INTERVAL):
                await asyncio.sleep(PROGRESS_INTERVAL)
                await context.report_progress(seconds, message="The command is still running.")

        reporter, call = asyncio.create_task(report()), asyncio.current_task()
        assert call
        self._commands.add(call)
        try:
            yield
        finally:
            self._commands.remove(call)
            reporter.cancel()


async def _get_or_create(client: AsyncClient, name: str) -> AsyncSandbox:
    try:
        return await client.sandbox(name, create=False)  # a read-only token may not create
    except NotFoundError:
        return await client.sandbox(name)
