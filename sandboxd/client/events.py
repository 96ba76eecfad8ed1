"""Reading the lines of a streamed exec."""

import json
from collections.abc import Iterator

from ..errors import ConnectionFailedError, from_problem
from ..models import ExecEvent, ExitEvent, OutputEvent, StartEvent

KINDS: dict[str, type[ExecEvent]] = {
    "start": StartEvent,
    "stdout": OutputEvent,
    "stderr": OutputEvent,
    "exit": ExitEvent,
}


class EventReader:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._exited = False

    def feed(self, data: bytes) -> Iterator[ExecEvent]:
        if not data and not self._exited:
            raise ConnectionFailedError("connection_failed", "The stream ended before the command did.")
        *ends, rest = data.split(b"\n")
        for end in ends:
            event = json.loads(b"".join([*self._partial, end]))
            self._partial.clear()
            if event["type"] == "error":
                raise from_problem(event["status"], event["code"], event["detail"])
            self._exited = event["type"] == "exit"
            if kind := KINDS.get(event["type"]):  # a newer daemon may send more kinds
                yield kind.model_validate(event)
        self._partial.append(rest)
