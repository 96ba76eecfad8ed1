"""A conversation's history. It only grows: thinking is signed against all before it, and so is the cache."""

import hashlib
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from anthropic.types import ContentBlock, Message, MessageParam, ToolParam

from .tools import Outcome


@dataclass
class Conversation:
    id: str
    instructions: str
    tools: list[ToolParam]
    messages: list[MessageParam] = field(default_factory=list)
    running: bool = False
    _salt: str = field(default_factory=lambda: uuid.uuid4().hex)  # callers choose ids, and may reuse them

    @property
    def shell(self) -> str:
        return f"agent-{self._salt}"

    def key(self, tool_use_id: str) -> str:
        """For a call of the last reply. Its place counts, since some servers number each reply's ids anew."""
        return hashlib.sha256(f"{self._salt}/{len(self.messages)}/{tool_use_id}".encode()).hexdigest()[:32]

    def add_prompt(self, text: str) -> None:
        self._add("user", [{"type": "text", "text": text}])

    def add_reply(self, reply: Message) -> None:
        self._add("assistant", [block.to_dict(mode="json") for block in reply.content if _sendable(block)])

    def add_results(self, outcomes: Iterable[tuple[str, Outcome]]) -> None:
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": outcome.text, "is_error": outcome.is_error}
            for id, outcome in outcomes
        ]
        self._add("user", blocks)

    def _add(self, role: str, blocks: list[dict[str, Any]]) -> None:
        if blocks:
            self.messages.append(cast(MessageParam, {"role": role, "content": blocks}))


def _sendable(block: ContentBlock) -> bool:
    """The API refuses blank text, and thinking that was cut off before its signature."""
    if block.type == "text":
        return bool(block.text.strip())
    return block.type != "thinking" or bool(block.signature)
