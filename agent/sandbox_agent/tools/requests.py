"""Answers the `sandbox` commands that one bash call runs. They wait in files, so the call is polled."""

import asyncio
import re
import shlex
from contextlib import suppress
from itertools import groupby

from sandboxd import SandboxdError

from ..errors import AgentError
from ..hooks import Ask, Deny
from ..prompt.workspace import read_start
from ..results import ToolCall
from ..runner.state import Invocation
from ..runner.tool_calls import ask_policy
from .actions import Actions, Request

FOLDER = "/dev/shm/sandbox-agent"  # as in `prompt/sandbox.sh`
FIRST_DELAY, LONGEST_DELAY = 0.05, 1  # a quick command is over before the first look
MAX_REQUEST_BYTES = 256 << 10
MAX_REQUESTS = 100  # in one call
SEPARATORS = "();<>|&\n"


class Requests:
    def __init__(self, invocation: Invocation) -> None:
        self._invocation, self._sandbox = invocation, invocation.run.sandbox
        self._count = 0
        self.actions = Actions(self._sandbox)

    async def serve(self, pid: int) -> None:
        """Answer the requests of the command with this pid, until cancelled. Only a hook's error ends it."""
        delay = FIRST_DELAY
        while True:
            await asyncio.sleep(delay)
            delay = min(LONGEST_DELAY, delay * 1.5)
            for base in await self._waiting(pid):
                await self._answer(base)
                delay = FIRST_DELAY

    async def _waiting(self, pid: int) -> list[str]:
        with suppress(SandboxdError):  # the folder is made by the first request
            names = {entry.name async for entry in self._sandbox.list_files(FOLDER)}
            bases = [
                name.removesuffix(".request") for name in names if re.fullmatch(rf"{pid}-\d+\.request", name)
            ]
            return [f"{FOLDER}/{base}" for base in sorted(bases) if f"{base}.reply" not in names]
        return []

    async def _answer(self, base: str) -> None:
        try:
            data = await read_start(self._sandbox.stream_file(f"{base}.request"), MAX_REQUEST_BYTES)
        except SandboxdError:
            return
        fields = data.decode(errors="replace").split("\0")[:-1]
        cwd, path, *words = fields if len(fields) > 1 else ["/", ""]
        self._count += 1
        if not (refusal := await self._refusal(words)):
            try:
                reply = f"0\n{await self.actions.perform(Request(cwd, path, words))}\n"
            except (AgentError, SandboxdError) as error:
                refusal = str(error)
        with suppress(SandboxdError):  # it is then answered again
            await self._sandbox.write_file(f"{base}.reply", f"1\nsandbox: {refusal}\n" if refusal else reply)

    async def _refusal(self, words: list[str]) -> str | None:
        """Show a request to the hooks as a bash call of its own, since a script may have hidden it."""
        outer, command = self._invocation.call, shlex.join(["sandbox", *words])
        if self._count > MAX_REQUESTS:
            return f"One call may run this {MAX_REQUESTS} times."
        if outer.input.get("command") == command:  # they have seen just this
            return None
        call = ToolCall(f"{outer.id}-{self._count}", outer.name, {"command": command})
        verdict = await ask_policy(self._invocation.run, call)
        if isinstance(verdict, Deny):
            return f"That was denied. {verdict.reason}".strip()
        was_seen = self._invocation.is_approved and ["sandbox", *words] in _commands(outer.input["command"])
        if isinstance(verdict, Ask) and not was_seen:
            return "That needs the user's approval. Run it as a command of its own."
        return None


def _commands(script: str) -> list[list[str]]:
    """Split a script into the words of its simple commands. Returns none if a quote is not closed."""
    lexer = shlex.shlex(script, posix=True, punctuation_chars=SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    with suppress(ValueError):
        runs = groupby(lexer, lambda word: bool(word) and not word.strip(SEPARATORS))
        return [list(words) for is_separator, words in runs if not is_separator]
    return []
