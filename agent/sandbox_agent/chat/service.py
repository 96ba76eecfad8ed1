"""The chat's operations on conversations, each limited to the scope of the request."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from sandboxd import AsyncClient, ConflictError, InvalidRequestError, NotFoundError

from ..agent import Agent
from ..attachments import Attachment
from ..context import RunContext
from ..errors import ConversationBusyError, ConversationNotFoundError, NoTurnError
from ..events import Emit
from ..history import inbox, transcript
from ..history.store import ConversationInfo
from ..history.undo import UndoResult
from ..hooks import Deny
from ..prompt.workspace import MAX_TEXT, MEMORY_FILE, read_start
from .chunks import usage_of
from .files import TurnFiles
from .messages import Message, assistant_message, user_message
from .replay import ChatTurn, read_turns
from .runs import LiveRun, Runs
from .visitors import Scope

MAX_LISTED = 200
LIMITS = ("max_rounds", "max_cost", "max_time", "repetition")
Approvals = dict[str, bool | Deny]


class ChatService:
    """Runs and reads conversations. An `id` is the client's, and a `key` is the id that is stored."""

    def __init__(self, agent: Agent[Any, Any, Any], client: AsyncClient) -> None:
        self.runs = Runs()
        self.client = client
        self._agent = agent
        self._database = agent.conversations._database
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def send(
        self,
        scope: Scope,
        id: str,
        sandbox: str | None,
        prompt: str | None,
        approvals: Approvals,
        *,
        attachments: Sequence[Attachment],
        past_limit: bool,
    ) -> LiveRun:
        """Start a run: for a new turn if there is a prompt, and otherwise to continue the last turn.

        A turn that has reached a limit is continued only with `past_limit`.
        """
        async with self._lock(key := scope.stored_id(id)):
            info, requested = await self._find(scope, key), scope.sandbox(sandbox)
            if self.runs.get(key):
                raise ConversationBusyError("This conversation has a run in progress. Wait, or stop it.")
            if not (name := info.sandbox if info else requested):
                detail = "A conversation's first message names its `sandbox`."
                raise InvalidRequestError("invalid_request", detail)
            if requested not in (None, name):
                raise ConflictError("other_sandbox", f"This conversation belongs to the sandbox {name!r}.")
            if prompt is None and (not info or info.status in ("completed", "empty")):
                raise ConflictError("nothing_to_continue", "There is no stopped turn to go on with.")
            if prompt is None and info and info.status in LIMITS and not past_limit:
                detail = f'The turn stopped at its limit ({info.status}). To go on, send "continue": true.'
                raise ConflictError("limit_reached", detail)
            turns = info.turns if info else 0
            return await self._start(scope, key, name, turns, prompt, approvals, attachments)

    async def steer(self, scope: Scope, id: str, text: str) -> None:
        await self._sandbox_of(scope, id)
        key = scope.stored_id(id)
        while True:
            try:
                return await self._agent.steer(key, text)
            except NoTurnError:
                if not self.runs.get(key):
                    raise
            await asyncio.sleep(0.1)  # a run that is starting has not stored its turn yet

    async def rename(self, scope: Scope, id: str, title: str) -> None:
        await self._sandbox_of(scope, id)
        await asyncio.to_thread(self._agent.conversations.rename, scope.stored_id(id), title)

    async def files(self, scope: Scope, id: str, turn: int) -> TurnFiles:
        await self._sandbox_of(scope, id)
        return await asyncio.to_thread(TurnFiles.load, self._database, scope.stored_id(id), turn)

    async def follow(self, scope: Scope, id: str) -> LiveRun | None:
        """Return the run in progress, if any. A turn that an earlier process left unfinished is resumed."""
        async with self._lock(key := scope.stored_id(id)):
            info = await self._find(scope, key)
            if (run := self.runs.get(key)) or not info or info.status != "unfinished":
                return run
            with suppress(ConversationBusyError):
                return await self._start(scope, key, info.sandbox, info.turns, None, {})
            return None

    async def stop(self, scope: Scope, id: str) -> None:
        await self._sandbox_of(scope, id)
        await self.runs.stop(scope.stored_id(id))

    async def read(self, scope: Scope, id: str) -> dict[str, Any]:
        """Return a conversation with its messages. A reply in progress is left to the stream."""
        key, name = scope.stored_id(id), await self._sandbox_of(scope, id)
        run, info = self.runs.get(key), await self._find(scope, key)
        turns = (await asyncio.to_thread(read_turns, self._database, key))[: run.number if run else None]
        messages: list[Message] = []
        for number, turn in enumerate(turns):
            messages.append(user_message(number, turn.prompt, turn.attachments))
            if turn.status != "unfinished" or run or turn is not turns[-1]:
                messages.append(assistant_message(number, [*turn.chunks, *turn.ending()]))
        if run:
            messages.append(user_message(run.number, run.turn.prompt, run.turn.attachments))
        summary = self._summary(scope, info) if info else {"id": id, "sandbox": name, "status": "running"}
        queued = await asyncio.to_thread(inbox.waiting, self._database, key)
        return summary | {"messages": messages, "queued": [message.text for message in queued]}

    async def list(self, scope: Scope, sandbox: str | None, search: str) -> list[dict[str, Any]]:
        conversations, name = self._agent.conversations, scope.sandbox(sandbox)
        infos = await asyncio.to_thread(conversations._list, name, MAX_LISTED, scope.prefix, search)
        return [self._summary(scope, info) for info in infos if info.sandbox]

    async def undo(self, scope: Scope, id: str, *, force: bool, dry_run: bool) -> UndoResult:
        sandbox = await self.client.sandbox(await self._sandbox_of(scope, id), create=False)
        return await self._agent.undo(scope.stored_id(id), sandbox=sandbox, force=force, dry_run=dry_run)

    async def delete(self, scope: Scope, id: str) -> None:
        name, sandbox = await self._sandbox_of(scope, id), None
        with suppress(NotFoundError):
            sandbox = await self.client.sandbox(name, create=False)
        await asyncio.to_thread(self._agent.conversations.delete, scope.stored_id(id), sandbox=sandbox)

    async def read_memory(self, scope: Scope, requested: str | None) -> str | None:
        """Return the memory file's text, or None if there is none. This does not wake the sandbox."""
        if not (name := scope.sandbox(requested)):
            raise InvalidRequestError("invalid_request", "Name the `sandbox`.")
        with suppress(NotFoundError):
            sandbox = await self.client.sandbox(name, create=False)
            stream_file: Callable[[str], AsyncGenerator[bytes, None]]
            if (info := await sandbox.info()).state == "running" and not info.paused:
                stream_file = sandbox.stream_file
            elif info.snapshot:
                stream_file = self.client.snapshot(info.snapshot).stream_file
            else:
                return None
            for path in (f"{transcript.FOLDER}/{MEMORY_FILE}", MEMORY_FILE, MEMORY_FILE.capitalize()):
                with suppress(NotFoundError):
                    return (await read_start(stream_file(path), MAX_TEXT)).decode("utf-8-sig", "replace")
        return None

    async def _start(
        self,
        scope: Scope,
        key: str,
        name: str,
        turns: int,
        prompt: str | None,
        approvals: Approvals,
        attachments: Sequence[Attachment] = (),
    ) -> LiveRun:
        def prepare() -> tuple[int, ChatTurn]:
            with self._database.lock(key):  # a run in another process gives an HTTP error, not a chunk
                if prompt:
                    return turns, ChatTurn(prompt, [attachment.name for attachment in attachments])
                return turns - 1, read_turns(self._database, key)[-1]

        async def work(emit: Emit) -> None:
            visitor = scope.visitor
            await self._agent.run(
                prompt,
                context=visitor.context(sandbox) if visitor else RunContext(sandbox),
                options=visitor.options if visitor else None,
                attachments=attachments,
                conversation=key,
                approvals={} if prompt else approvals,
                on_event=emit,
            )

        number, turn = await asyncio.to_thread(prepare)
        turn.chunks += turn.approval_requests(approvals)  # or unanswered calls would look as if they ran
        sandbox = await self.client.sandbox(name, create=bool(prompt), wake=False)
        return self.runs.start(key, LiveRun(name, number, turn), work)

    async def _find(self, scope: Scope, key: str) -> ConversationInfo | None:
        """Return the stored conversation, if any. Raises if its sandbox is outside the scope."""
        if run := self.runs.get(key):
            scope.sandbox(run.sandbox)
        try:
            info = await asyncio.to_thread(self._agent.conversations.get, key)
        except ConversationNotFoundError:
            return None
        scope.sandbox(info.sandbox)
        return info

    async def _sandbox_of(self, scope: Scope, id: str) -> str:
        key = scope.stored_id(id)
        if found := await self._find(scope, key) or self.runs.get(key):
            return found.sandbox
        raise ConversationNotFoundError(f"There is no conversation {id!r}.")

    def _summary(self, scope: Scope, info: ConversationInfo) -> dict[str, Any]:
        return {
            "id": info.id.removeprefix(scope.prefix),
            "sandbox": info.sandbox,
            "title": info.title,
            "status": "running" if self.runs.get(info.id) else info.status,
            "turns": info.turns,
            "usage": usage_of(info.usage),
            "updatedAt": info.updated_at.isoformat(),
        }

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())
