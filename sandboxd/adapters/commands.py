"""Runs commands for agent frameworks: cancelling a call kills its command, and failures are explained."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Unpack

import anyio

from ..client import AsyncSandbox
from ..client.resources.commands import ExecOptions
from ..errors import SandboxdError
from ..models import ExecResult

KILL_TIMEOUT = 30
KILL_INTERVAL = 0.2


async def run_cancellable(
    box: AsyncSandbox, command: str | Sequence[str], **options: Unpack[ExecOptions]
) -> ExecResult:
    """Run a command as `box.exec` does, but kill it if this task is cancelled.

    The daemon does not end a command when its caller disconnects, so we have to.
    """
    options["id"] = command_id = uuid.uuid4().hex
    running = asyncio.create_task(box.exec(command, **options))
    running.add_done_callback(lambda task: task.cancelled() or task.exception())  # or asyncio logs it
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with anyio.move_on_after(KILL_TIMEOUT, shield=True):
            while not running.done():
                with suppress(SandboxdError):  # the request to start it may still be on its way
                    await box.signal(command_id, "SIGKILL")
                await asyncio.wait([running], timeout=KILL_INTERVAL)
        raise
    finally:
        running.cancel()


def result_notes(result: ExecResult) -> list[str]:
    """Return what a model cannot tell from a command's output and exit code, such as a timeout."""
    notes = {
        "The command timed out, and was killed.": result.timed_out,
        "The sandbox ran out of memory, and a process was killed.": result.out_of_memory,
    }
    return [note for note, applies in notes.items() if applies] + result.notices


def join_lines(*parts: str) -> str:
    """Join the non-empty parts so that each starts on a new line."""
    *first, last = [part for part in parts if part] or [""]
    return "".join(part.removesuffix("\n") + "\n" for part in first) + last
