"""Translates a run's events into chunks of the UI message stream, version 1.

Clients of that protocol refuse unknown fields.
"""

import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from .. import events
from ..results import ToolCall, Usage
from ..runner.tool_calls import DENIED

Chunk = dict[str, Any]

FAILED = "The run failed. The server's log has the cause."
FINISH_REASONS = {
    "completed": "stop",
    "needs_approval": "tool-calls",
    "max_tokens": "length",
    "context_window": "length",
    "refusal": "content-filter",
    "model_error": "error",
    "sandbox_error": "error",
    "storage_error": "error",
    "error": "error",
    "empty_reply": "error",
    "invalid_output": "error",
    "no_price": "error",
    "stalled": "error",
    "unexpected_stop": "error",
}


class ChunkTranslator:
    """Translates the events of one turn, which is one message however many runs it takes."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._calls: set[str] = set()
        self._sources: set[str] = set()
        self._open_part: tuple[str, str] | None = None  # its kind (text or reasoning) and id
        self._in_step = self._replied = False

    def translate(self, event: events.Event, parent: str | None = None) -> Iterator[Chunk]:
        """Yield the chunks for an event. For a subagent's event, `parent` is the id of its `task` call."""
        match event:
            case events.Subagent(call, inner):
                yield from self.translate(inner, call.id)
            case events.Text(delta) | events.Thinking(delta) if not parent:
                yield from self._text_delta("text" if event.type == "text" else "reasoning", delta)
            case events.Search():
                yield from self._search(event, parent)
            case events.UsageUpdate(usage):
                self.usage += usage
                if not parent:
                    yield from self._ensure_step()
                    yield from self._close_part()
                    self._replied = True
                yield {"type": "message-metadata", "messageMetadata": {"usage": usage_of(self.usage)}}
            case events.Retry(reason) if not parent:
                yield from self._close_part()
                void = self._in_step and self._replied
                yield {"type": "data-retry", "data": {"reason": reason, "void": void}}
            case events.Notice(message):
                yield from self._close_part()
                yield {"type": "data-notice", "data": {"message": message}}
            case events.Steered(text):
                yield from self._close_part()
                yield {"type": "data-steer", "data": {"text": text}}
            case events.Preview(port, link):
                yield {"type": "data-preview", "data": {"port": port, "link": link}}
            case events.ToolStart(call):
                yield from self.announce(call, parent)
            case events.ToolOutput(call, delta):
                data = {"toolCallId": call.id, "delta": delta}
                yield {"type": "data-output", "data": data, "transient": True}
            case events.ToolEnd(call):
                yield from self.announce(call, parent)
                yield _tool_result_chunk(event) | {"toolCallId": call.id}

    def announce(self, call: ToolCall, parent: str | None, **extra: object) -> Iterator[Chunk]:
        """Yield the chunk that introduces a call, unless it has been yielded before."""
        if call.id not in self._calls:
            self._calls.add(call.id)
            chunk = {"toolCallId": call.id, "toolName": call.name, "input": call.input, **extra}
            nesting = {"providerMetadata": {"sandboxAgent": {"parent": parent}}} if parent else {}
            yield {"type": "tool-input-available"} | chunk | nesting

    def request_approval(self, call: ToolCall, parent: str | None) -> Iterator[Chunk]:
        yield from self.announce(call, parent)
        yield {"type": "tool-approval-request", "toolCallId": call.id, "approvalId": call.id}

    def cite(self, url: str, title: str) -> Iterator[Chunk]:
        """Yield the chunk for a source, unless it has been yielded before."""
        if url not in self._sources:
            self._sources.add(url)
            yield {"type": "source-url", "sourceId": _new_id("source"), "url": url, "title": title}

    def finish(
        self, status: str, detail: str | None, snapshot: str | None, files: Mapping[str, str]
    ) -> Iterator[Chunk]:
        yield from self.end_step()
        detail = FAILED if status == "error" else detail  # hide the app's exception from its visitors
        metadata: Chunk = {"status": status, "detail": detail, "usage": usage_of(self.usage)}
        metadata |= {"snapshot": snapshot, "files": dict(files)}
        reason = FINISH_REASONS.get(status, "other")
        yield {"type": "finish", "finishReason": reason, "messageMetadata": metadata}
        if reason == "error":  # last, because `useChat` reads no further
            yield {"type": "error", "errorText": detail or FAILED}

    def end_step(self) -> Iterator[Chunk]:
        yield from self._close_part()
        if self._in_step:
            yield {"type": "finish-step"}
        self._in_step = self._replied = False

    def _ensure_step(self) -> Iterator[Chunk]:
        """Open a step unless the current reply has one. A step is a reply with the calls that follow it."""
        if self._replied or not self._in_step:
            yield from self.end_step()
            yield {"type": "start-step"}
            self._in_step = True

    def _text_delta(self, kind: str, delta: str) -> Iterator[Chunk]:
        yield from self._ensure_step()
        if not self._open_part or self._open_part[0] != kind:
            yield from self._close_part()
            self._open_part = kind, _new_id(kind)
            yield {"type": f"{kind}-start", "id": self._open_part[1]}
        yield {"type": f"{kind}-delta", "id": self._open_part[1], "delta": delta}

    def _close_part(self) -> Iterator[Chunk]:
        if self._open_part:
            yield {"type": f"{self._open_part[0]}-end", "id": self._open_part[1]}
        self._open_part = None

    def _search(self, search: events.Search, parent: str | None) -> Iterator[Chunk]:
        if not parent:
            yield from self._ensure_step()
            yield from self._close_part()
        call = ToolCall(_new_id("search"), "web_search", {"query": search.query})
        yield from self.announce(call, parent, providerExecuted=True)
        if search.error:
            yield {"type": "tool-output-error", "toolCallId": call.id, "errorText": search.error}
        else:
            output = {"sources": [vars(source) for source in search.sources]}
            yield {"type": "tool-output-available", "toolCallId": call.id, "output": output}


def _new_id(kind: str) -> str:
    """Return a random id. A counter would repeat ids, since a later run does not replay discarded replies."""
    return f"{kind}-{secrets.token_hex(6)}"


def usage_of(usage: Usage) -> dict[str, float | None]:
    """Return usage in the JSON form that clients get."""
    return {
        "cost": usage.cost,
        "cacheReadRatio": usage.cache_read_ratio,
        "inputTokens": usage.prompt_tokens,
        "outputTokens": usage.output_tokens,
    }


def _tool_result_chunk(end: events.ToolEnd) -> Chunk:
    """Return a call's last chunk. A command that ran counts as output, whatever its exit code."""
    if end.summary.startswith(DENIED):
        return {"type": "tool-output-denied"}
    if end.is_error and end.exit_code is None:
        return {"type": "tool-output-error", "errorText": end.text}
    text = end.text.removesuffix(f"[{end.summary}]").removesuffix("\n")
    output = {"text": text, "summary": end.summary, "exitCode": end.exit_code}
    return {"type": "tool-output-available", "output": output}
