"""Parses streamed replies, which have one JSON event on each line, and resumes those that break off."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .. import models
from ..errors import ConnectionFailedError, from_problem
from .transport import Request, Stream

T = TypeVar("T")
M = TypeVar("M", bound="models.Reply")
Event = dict[str, Any]
OnProgress = Callable[["models.Progress"], object] | None
OnOutcome = Callable[["models.FleetOutcome"], object] | None

MODELS = {"start": "StartEvent", "stdout": "OutputEvent", "stderr": "OutputEvent", "exit": "ExitEvent"}
CODE_MODELS = {"start": "CodeStart", "stdout": "CodeOutput", "stderr": "CodeOutput"}
CODE_MODELS |= {"result": "CodeDisplay", "end": "CodeEnd"}
OUTPUT = ("stdout", "stderr")


def as_models(stream: Stream[Event]) -> Stream[Any]:
    """Turn a stream of a command's events into a stream of their models."""

    def feed(data: bytes) -> Iterator[models.ExecEvent]:
        return (getattr(models, MODELS[event["type"]]).model_validate(event) for event in stream.feed(data))

    return Stream(stream.request, feed, resume=lambda: as_models(rest) if (rest := stream.resume()) else None)


def exec_events(request: Request) -> Stream[Event]:
    """Describe a stream of a command's events that is not resumed if it breaks off."""
    lines = _JsonLines(request, "exit", "end")
    # A newer daemon may send other types.
    return Stream(request, lambda data: (event for event in lines.feed(data) if event["type"] in MODELS))


def resumable_events(request: Request, started: bool = False) -> Stream[Event]:
    """Describe a stream of a command's events that resumes at the last offsets if it breaks off.

    `started` means that the caller already has the start event, so it is not yielded again.
    """
    events = exec_events(request)

    def feed(data: bytes) -> Iterator[Event]:
        for event in events.feed(data):
            if event["type"] in OUTPUT:
                request.params[f"{event['type']}_offset"] = event["next_offset"]
            if not (started and event["type"] == "start"):
                yield event

    return Stream(request, feed, resume=lambda: resumable_events(request, started=True))


def command_events(start: Request, output: Request) -> Stream[Event]:
    """Describe the stream that `start` begins. If it breaks off after any event, `output` resumes it."""
    events = exec_events(start)

    def feed(data: bytes) -> Iterator[Event]:
        for event in events.feed(data):
            # Never resend `start`: a sandbox that lost its container forgot the id, and would rerun it.
            stream.resume = lambda: resumable_events(output, started=True)
            if event["type"] in OUTPUT:
                output.params[f"{event['type']}_offset"] = event["next_offset"]
            yield event

    stream = Stream(start, feed)
    return stream


def log_events(request: Request) -> Stream[Event]:
    """Describe a stream of a service's log that resumes at the last offset if it breaks off."""
    events = exec_events(request)

    def feed(data: bytes) -> Iterator[Event]:
        for event in events.feed(data):
            if event["type"] in OUTPUT:
                request.params["offset"] = event["next_offset"]
                yield event

    return Stream(request, feed, resume=lambda: log_events(request))


def code_events(request: Request) -> Stream[models.CodeEvent]:
    """Describe a stream of a cell's events. It is not resumed, since a break interrupts the cell."""
    lines = _JsonLines(request, "end")

    def feed(data: bytes) -> Iterator[models.CodeEvent]:
        for event in lines.feed(data):
            if model := CODE_MODELS.get(event["type"]):
                yield getattr(models, model).model_validate(event)

    return Stream(request, feed)


def change_events(request: Request, on_start: Callable[[], object] | None) -> Stream[models.FileChange]:
    """Describe an endless stream of a directory's changes. It is not resumed, which would miss changes."""
    lines = _JsonLines(request)

    def feed(data: bytes) -> Iterator[models.FileChange]:
        for event in lines.feed(data):
            if "path" in event:
                yield models.FileChange.model_validate(event, context=models.FROM_DAEMON)
            elif event["type"] == "start" and on_start:
                on_start()

    return Stream(request, feed)


def progress_events(request: Request, result: type[M], on_progress: OnProgress) -> Stream[M]:
    """Describe a stream that passes progress events to `on_progress`, and yields only the result."""
    lines = _JsonLines(request, "result")

    def feed(data: bytes) -> Iterator[M]:
        for event in lines.feed(data):
            if event["type"] == "result":
                yield result.model_validate(event)
            elif event["type"] == "progress" and on_progress:
                on_progress(models.Progress.model_validate(event))

    return Stream(request, feed)


def build_events(
    request: Request, parse: Callable[[Event], T], on_output: Callable[[str], object] | None
) -> Stream[T]:
    """Describe a stream that passes a build's output to `on_output`, and yields only the result."""
    lines = _JsonLines(request, "result")

    def feed(data: bytes) -> Iterator[T]:
        for event in lines.feed(data):
            if event["type"] == "result":
                yield parse(event)
            elif event["type"] == "output" and on_output:
                on_output(event["text"])

    return Stream(request, feed)


def outcome_events(request: Request, on_outcome: OnOutcome) -> Stream[list[models.FleetOutcome]]:
    """Describe a stream that passes each outcome to `on_outcome`, and at its end yields them all."""
    lines, outcomes = _JsonLines(request, "end"), []

    def feed(data: bytes) -> Iterator[list[models.FleetOutcome]]:
        for event in lines.feed(data):
            if event["type"] == "outcome":
                outcomes.append(models.FleetOutcome.model_validate(event, context=models.FROM_DAEMON))
                if on_outcome:
                    on_outcome(outcomes[-1])
            elif event["type"] == "end":
                yield outcomes

    return Stream(request, feed)


def followed_events(request: Request) -> Stream[models.Event]:
    """Describe an endless stream of sandboxes' events, which resumes after the last one if it breaks off."""
    lines = _JsonLines(request)

    def feed(data: bytes) -> Iterator[models.Event]:
        for event in lines.feed(data):
            if "id" in event:
                request.params["after"] = event["id"]
                yield models.Event.model_validate(event, context=models.FROM_DAEMON)

    def resume() -> Stream[models.Event]:
        request.survives_restart = True
        return followed_events(request)

    return Stream(request, feed, resume=resume)


class _JsonLines:
    """Splits a body into JSON events, and raises the errors among them.

    Creating it sets the request's Accept header. The body must end with an event of one of `last_types`.
    """

    def __init__(self, request: Request, *last_types: str) -> None:
        request.headers["accept"] = "application/x-ndjson"
        self._last_types = last_types
        self._partial: list[bytes] = []
        self._complete = False

    def feed(self, data: bytes) -> Iterator[dict[str, Any]]:
        if not data and not self._complete:
            raise ConnectionFailedError("connection_failed", "The stream ended before the work did.")
        *line_ends, rest = data.split(b"\n")
        for line_end in line_ends:
            event = json.loads(b"".join([*self._partial, line_end]))
            self._partial.clear()
            if event["type"] == "error":
                raise from_problem(event["status"], event["code"], event["detail"])
            self._complete = event["type"] in self._last_types
            yield event
        self._partial.append(rest)
