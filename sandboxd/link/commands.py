"""The daemon's side of a command: the request to the guest, and the output turned into events."""

import base64
import codecs
import hashlib
import uuid
from collections.abc import AsyncGenerator, Sequence

from ..errors import ServerError
from ..guest.protocol.output import PID, PIECE, Output
from ..guest.protocol.wire import Channel, Json, encode
from ..models import MAX_OUTPUT, CommandInfo, Encoding, ExecRequest, OutputEvent, StartEvent
from .answers import parse
from .link import Link

CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_decoder = codecs.getincrementaldecoder("utf-8")


class Transcript:
    """A command's output as received so far. The daemon bounds it, whatever the guest sends."""

    def __init__(
        self, command_id: str, encoding: Encoding, max_output: int, since: Sequence[int] = (0, 0)
    ) -> None:
        self._id = command_id
        self._encoding = encoding
        self.outputs = (Output(max_output), Output(max_output))
        self._decoders = (_decoder("replace"), _decoder("replace"))
        for output, offset in zip(self.outputs, since, strict=True):
            output.total = offset

    @classmethod
    def streaming(cls, command_id: str, encoding: Encoding, since: Sequence[int]) -> "Transcript":
        """Make a transcript that turns output into events and tracks its offsets, but stores none of it."""
        return cls(command_id, encoding, max_output=0, since=since)

    def offsets(self) -> list[int]:
        """Return the offset that each stream has reached, from which a retry goes on."""
        return [output.total for output in self.outputs]

    async def events(self, channel: Channel) -> AsyncGenerator[OutputEvent, None]:
        """Yield an event for each piece of output on the channel."""
        while (message := await channel.receive()) is not None:
            event = self.event(*self.add(message))
            if event.data or event.skipped:
                yield event

    def last_events(self) -> list[OutputEvent]:
        """Flush the decoders, which yields an event if a stream ended inside a character."""
        events = [self.event(stream, 0, b"") for stream in (0, 1)]
        return [event for event in events if event.data]

    def add(self, message: bytes) -> tuple[int, int, bytes]:
        """Take one message, and return its stream, the number of bytes skipped before it, and its data."""
        if len(message) >= PIECE.size:
            stream, offset = PIECE.unpack_from(message)
            if stream < len(self.outputs) and offset >= self.outputs[stream].total:
                skipped, data = offset - self.outputs[stream].total, message[PIECE.size :]
                self.outputs[stream].add(offset, data)
                return stream, skipped, data
        raise ServerError("guest_failed", "The sandbox's guest sent output out of order.")

    def event(self, stream: int, skipped: int, data: bytes) -> OutputEvent:
        """Encode a piece of output as an event. Empty `data` ends the stream."""
        if self._encoding == "base64":
            text = base64.b64encode(data).decode()
        else:
            text = self._decoders[stream].decode(data, final=not data)
        return OutputEvent(
            type="stderr" if stream else "stdout",
            data=text,
            encoding=self._encoding,
            skipped=skipped,
            next_offset=self.outputs[stream].total - len(self._decoders[stream].getstate()[0]),
        )

    def describe(self, summary: Json) -> CommandInfo:
        """Combine the guest's summary of a command with the output received."""
        unfinished = {"exit_code": None, "duration": None, "timed_out": False, "out_of_memory": False}
        from_daemon = {
            "id": self._id,
            "stdout": self._render(self.outputs[0]),
            "stderr": self._render(self.outputs[1]),
            "encoding": self._encoding,
            "truncated": any(output.omitted for output in self.outputs),
        }
        if isinstance(notices := summary.get("notices") or [], list):
            notices = [str(note).encode(errors="backslashreplace").decode() for note in notices]
        return parse(CommandInfo, unfinished | summary | from_daemon | {"notices": notices})

    def _render(self, output: Output) -> str:
        if self._encoding == "base64":
            return base64.b64encode(output.head + output.tail).decode()
        return render_text(output)


def render_text(output: Output) -> str:
    """Decode one stream. Mark any cut, and leave no half character on either side of it."""
    if not output.omitted:
        return (output.head + output.tail).decode(errors="replace")
    head = _decoder("replace").decode(output.head)
    tail = (output.tail[:3].lstrip(CONTINUATION_BYTES) + output.tail[3:]).decode(errors="replace")
    return f"{head}\n[... {output.omitted} bytes omitted ...]\n{tail}"


class Execution:
    """One exec request. It can be retried on a new link, and then resumes where it was."""

    def __init__(self, request: ExecRequest, follow: bool, who: Json | None = None) -> None:
        """`who` has the `token` and `caller` that the guest records with the command."""
        self.id = request.id or uuid.uuid4().hex
        self.sent = self.accepted = False
        self._follow = follow
        self._transcript = Transcript(self.id, request.encoding, request.max_output)
        identity = {key: getattr(request, key) for key in ("command", "argv", "cwd", "env", "user", "shell")}
        identity["env"] = dict(sorted(request.env.items()))
        identity["stdin"] = base64.b64encode(request.stdin_bytes()).decode()
        options = {
            key: getattr(request, key) for key in ("timeout", "max_output", "background", "keep_stdin_open")
        }
        digest = hashlib.sha256(encode(identity)).hexdigest()[:16]
        origin = (who or {}) | {"internal": request.internal}
        self._arguments = identity | options | {"id": self.id, "digest": digest, "origin": origin}

    async def run(self, link: Link) -> AsyncGenerator[StartEvent | OutputEvent | CommandInfo, None]:
        """Send the request, and yield a start event, any followed output, and finally the result.

        Once the guest has accepted the command, a retry may only join it. If the journal was lost with its
        container, the next guest would otherwise run the command again.
        """
        transcript = self._transcript
        since = transcript.offsets()
        arguments = self._arguments | {"follow": self._follow, "since": since, "join_only": self.accepted}
        with link.channel("exec", **arguments) as channel:
            self.sent = True
            pid = int.from_bytes((await channel.receive() or b"")[: PID.size])  # an older guest sends none
            if not self.accepted:
                self.accepted = True
                yield StartEvent(id=self.id, pid=pid or None)
            if self._follow:
                async for event in transcript.events(channel):
                    yield event
            while (message := await channel.receive()) is not None:
                transcript.add(message)
            summary = await channel.result()
        for event in transcript.last_events():
            yield event
        yield transcript.describe(summary)


async def read_command(channel: Channel, command_id: str, encoding: Encoding) -> CommandInfo:
    """Collect the reply to a `read_command` or `signal` call."""
    transcript = Transcript(command_id, encoding, MAX_OUTPUT)
    while (message := await channel.receive()) is not None:
        transcript.add(message)
    return transcript.describe(await channel.result())
