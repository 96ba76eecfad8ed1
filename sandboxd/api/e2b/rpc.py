"""Reading and answering the Connect protocol's streaming calls, with its JSON codec."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ...errors import InvalidRequestError
from ..streaming import KeptAlive
from ..translation.calls import M
from .calls import Call
from .errors import last_frame
from .frames import END_OF_STREAM, MEDIA_TYPE, frame, read_frames

Messages = AsyncGenerator[object, None]


async def read_messages(call: Call, model: type[M]) -> AsyncGenerator[M, None]:
    if call.request.headers.get("content-type", "").partition(";")[0] != MEDIA_TYPE:
        raise InvalidRequestError("invalid_request", f"Only the JSON codec is supported. Send {MEDIA_TYPE}.")
    async for message in read_frames(call.request.stream()):
        yield model.model_validate_json(message)


async def read_message(call: Call, model: type[M]) -> M:
    """Read the request of a call that streams only its reply."""
    async with aclosing(read_messages(call, model)) as messages:
        first = await anext(messages, None)
        if first is None or await anext(messages, None) is not None:
            raise InvalidRequestError("invalid_request", "This call takes exactly one message.")
    return first


class StreamReply(KeptAlive):
    """A stream of messages. `keep_alive` never comes first, since clients expect a start event there."""

    def __init__(self, messages: Messages, keep_alive: object) -> None:
        super().__init__(_frames(messages), MEDIA_TYPE, frame(keep_alive), first_ping_after=math.inf)

    def last_part(self, error: Exception) -> bytes:
        if not self.started:
            raise error
        return last_frame(error)


async def _frames(messages: Messages) -> AsyncGenerator[bytes, None]:
    async with aclosing(messages):
        async for message in messages:
            yield frame(message)
    yield frame({}, END_OF_STREAM)
