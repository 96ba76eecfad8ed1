"""What a client sends. `useChat` sends all messages by default; only the last is believed."""

from typing import Literal

from pydantic import BaseModel, Field

from sandboxd import InvalidRequestError

from ..agent import MAX_PROMPT
from ..errors import check_text
from ..hooks import Deny


class Approval(BaseModel):
    id: str
    approved: bool | None = Field(default=None, strict=True)
    reason: str | None = Field(default=None, max_length=10_000)


class Part(BaseModel):
    type: str
    text: str = ""
    state: str | None = None
    approval: Approval | None = None


class Message(BaseModel):
    role: Literal["user", "assistant", "system"]
    parts: list[Part]


class ChatRequest(BaseModel):
    id: str
    sandbox: str | None = None
    message: Message | None = None
    messages: list[Message] = []
    trigger: str = "submit-message"
    message_id: str | None = Field(default=None, alias="messageId")

    def prompt(self) -> str | None:
        """None if the last message is the assistant's: its turn is then to go on."""
        last = self._last()
        if self.trigger == "regenerate-message" or (last.role == "user" and self.message_id):
            raise _invalid("A turn changes files, so it cannot be edited or made again. Undo it, then send.")
        if last.role == "assistant":
            return None
        if unsupported := [
            part.type for part in last.parts if part.type != "text" and not part.type.startswith("data-")
        ]:
            raise _invalid(
                f"A message holds text only, not a {unsupported[0]!r:.50}. Put files in the sandbox."
            )
        check_text(text := "\n\n".join(part.text for part in last.parts if part.type == "text"), "message")
        if len(text) > MAX_PROMPT:
            raise _invalid(
                f"The message has over {MAX_PROMPT:,} characters. Put it in a file in the sandbox."
            )
        return text

    def approvals(self) -> dict[str, bool | Deny]:
        answers = [part.approval for part in self._last().parts if part.state == "approval-responded"]
        return {
            answer.id: answer.approved or Deny(f"The user said: {answer.reason}" if answer.reason else "")
            for answer in answers
            if answer and answer.approved is not None
        }

    def _last(self) -> Message:
        if not (last := self.message or next(reversed(self.messages), None)) or last.role == "system":
            raise _invalid("Give the user's `message`, or `messages` that end with it.")
        return last


class UndoRequest(BaseModel, extra="forbid"):
    force: bool = False
    dry_run: bool = Field(default=False, alias="dryRun")


def _invalid(detail: str) -> InvalidRequestError:
    return InvalidRequestError("invalid_request", detail)
