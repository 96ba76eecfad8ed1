"""Runs that belong to the server: they go on whoever leaves, and anyone can follow one from its start."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from sandboxd import SandboxdError

from .. import events
from ..errors import AgentError
from ..runner import detach
from .chunks import FAILED, Chunk
from .messages import start_chunk
from .replay import ChatTurn

logger = logging.getLogger(__name__)

Work = Callable[[events.Emit], Awaitable[object]]

DONE: Chunk = {"type": "[DONE]"}


class LiveRun:
    """`number` counts the conversation's turns before this one."""

    def __init__(self, sandbox: str, number: int, turn: ChatTurn) -> None:
        self.sandbox, self.number, self.turn = sandbox, number, turn
        turn.chunks += turn.translator.end_step()
        self._chunks: list[Chunk | None] = list(turn.chunks)
        self._first_new = len(self._chunks)
        self._output_positions: defaultdict[str, list[int]] = defaultdict(list)
        self._parents: dict[str, str] = {}
        self._ending: list[Chunk] = []
        self._changed = asyncio.Event()
        self._ended = False

    async def follow(self, *, whole_turn: bool) -> AsyncIterator[list[Chunk]]:
        """Otherwise only what this run adds. An empty batch comes after 15 quiet seconds."""
        position = 0 if whole_turn else self._first_new
        yield [start_chunk(self.number)]
        while position < len(self._chunks) or not self._ended:
            if position == len(self._chunks):
                with suppress(TimeoutError):
                    async with asyncio.timeout(15):
                        await self._changed.wait()
            batch = self._chunks[position : position + 1000]
            position += len(batch)
            yield [chunk for chunk in batch if chunk]

    async def execute(self, work: Work) -> None:
        try:
            await work(self._on_event)
        except (AgentError, SandboxdError) as error:
            self._ending = self._ending or [{"type": "error", "errorText": str(error)}]
        except Exception:
            logger.exception("A run failed")
            self._ending = self._ending or [{"type": "error", "errorText": FAILED}]

    def end(self, *, final: bool) -> None:
        """Last, so that whoever hears of it finds the conversation free."""
        self._ended = True
        self._add([*(self._ending or [{"type": "abort"}]), DONE] if final else [])

    def _on_event(self, event: events.Event) -> None:
        translator = self.turn.translator
        if event.type == "finish":
            result = event.result
            for source in result.sources:
                self._add(translator.cite(source.url, source.title))
            self._ending += [
                chunk
                for call in result.pending
                for chunk in translator.request_approval(call, self._parents.get(call.id))
            ]
            self._ending += translator.finish(result.status, result.detail)
        elif event.type == "subagent" and event.event.type == "finish":
            self._parents |= {call.id: event.call.id for call in event.event.result.pending}
        else:
            self._add(translator.translate(event))

    def _add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            if chunk["type"] == "data-output":
                self._output_positions[chunk["data"]["toolCallId"]].append(len(self._chunks))
            elif chunk["type"].startswith("tool-output-"):  # it replaces the live output, which can be large
                for position in self._output_positions.pop(chunk["toolCallId"], ()):
                    self._chunks[position] = None
            self._chunks.append(chunk)
        self._changed.set()
        self._changed = asyncio.Event()


class Runs:
    def __init__(self) -> None:
        self._runs: dict[str, tuple[LiveRun, asyncio.Task[None]]] = {}
        self._detaching = asyncio.Event()

    def get(self, id: str) -> LiveRun | None:
        return self._runs[id][0] if id in self._runs else None

    def start(self, id: str, run: LiveRun, work: Work) -> LiveRun:
        async def execute_detachably() -> None:
            detach.detach_event.set(self._detaching)
            await run.execute(work)

        def on_done(_: object) -> None:
            del self._runs[id]
            run.end(final=not self._detaching.is_set())

        self._runs[id] = run, (task := asyncio.create_task(execute_detachably()))
        task.add_done_callback(on_done)
        return run

    async def stop(self, id: str) -> None:
        if id in self._runs:
            if not (task := self._runs[id][1]).cancelling():  # a second would cut its clean-up short
                task.cancel()
            await asyncio.wait([task])

    async def detach_all(self) -> None:
        """For the next process to take up."""
        self._detaching.set()
        await asyncio.gather(*map(self.stop, list(self._runs)))

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        self._detaching.clear()
        yield
        await self.detach_all()
