"""Holds the runs in progress. They continue when a client disconnects, and any client can follow one."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from sandboxd import SandboxdError

from .. import events
from ..errors import AgentError
from ..runner.turn import detach_event
from .chunks import FAILED, Chunk
from .messages import start_chunk
from .replay import ChatTurn

logger = logging.getLogger(__name__)

Work = Callable[[events.Emit], Awaitable[object]]

DONE: Chunk = {"type": "[DONE]"}
KEEP_ALIVE = 15  # seconds
MAX_BATCH = 1000


class LiveRun:
    """Buffers a run's chunks for its followers. `number` is the turn's index in the conversation."""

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
        """Yield batches of chunks: of the whole turn, or only of this run. An empty batch is a keep-alive."""
        position = 0 if whole_turn else self._first_new
        yield [start_chunk(self.number)]
        while position < len(self._chunks) or not self._ended:
            if position == len(self._chunks):
                with suppress(TimeoutError):
                    async with asyncio.timeout(KEEP_ALIVE):
                        await self._changed.wait()
            batch = self._chunks[position : position + MAX_BATCH]
            position += len(batch)
            yield [chunk for chunk in batch if chunk]

    async def execute(self, work: Work) -> None:
        """Do the run's work. An error that leaves the run without a result becomes an error chunk."""
        try:
            await work(self._on_event)
        except (AgentError, SandboxdError) as error:
            self._ending = self._ending or [{"type": "error", "errorText": str(error)}]
        except Exception:
            logger.exception("A run failed")
            self._ending = self._ending or [{"type": "error", "errorText": FAILED}]

    def end(self, *, final: bool) -> None:
        """End the streams. Called last, so that a client which sees the end finds the conversation unlocked.

        If not `final`, the streams break off with no ending, because the next process continues the turn.
        """
        self._ended = True
        self._add([*(self._ending or [{"type": "abort"}]), DONE] if final else [])

    def _on_event(self, event: events.Event) -> None:
        translator = self.turn.translator
        if event.type == "finish":
            result = event.result
            for source in result.sources:
                self._add(translator.cite(source.url, source.title))
            for call in result.pending:
                self._ending += translator.request_approval(call, self._parents.get(call.id))
            self._ending += translator.finish(result.status, result.detail, result.snapshot, result.files)
        elif event.type == "subagent" and event.event.type == "finish":
            self._parents |= {call.id: event.call.id for call in event.event.result.pending}
        else:
            self._add(translator.translate(event))

    def _add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            if chunk["type"] == "data-output":
                self._output_positions[chunk["data"]["toolCallId"]].append(len(self._chunks))
            elif chunk["type"].startswith("tool-output-"):  # a result replaces the large live output
                for position in self._output_positions.pop(chunk["toolCallId"], ()):
                    self._chunks[position] = None
            self._chunks.append(chunk)
        self._changed.set()
        self._changed = asyncio.Event()


class Runs:
    """The runs in progress in this process, by conversation id."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[LiveRun, asyncio.Task[None]]] = {}
        self._detaching = asyncio.Event()

    def get(self, id: str) -> LiveRun | None:
        return self._runs[id][0] if id in self._runs else None

    def start(self, id: str, run: LiveRun, work: Work) -> LiveRun:
        async def execute_detachably() -> None:
            detach_event.set(self._detaching)
            await run.execute(work)

        def on_done(_: object) -> None:
            del self._runs[id]
            run.end(final=not self._detaching.is_set())

        task = asyncio.create_task(execute_detachably())
        self._runs[id] = run, task
        task.add_done_callback(on_done)
        return run

    async def stop(self, id: str) -> None:
        if id in self._runs:
            _, task = self._runs[id]
            if not task.cancelling():  # a second cancel would abort the clean-up
                task.cancel()
            await asyncio.wait([task])

    async def detach_all(self) -> None:
        """Detach from all runs, leaving their turns for the next process to continue."""
        self._detaching.set()
        await asyncio.gather(*map(self.stop, list(self._runs)))

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        self._detaching.clear()
        yield
        await self.detach_all()
