"""The bodies of requests. `useChat` sends the whole history by default, but only its last message is used."""

import base64
import mimetypes
from contextlib import suppress
from typing import Literal

from fastapi import Request
from pydantic import BaseModel, Field

from sandboxd import InvalidRequestError, TooLargeError

from ..agent import MAX_PROMPT
from ..attachments import Attachment, load
from ..errors import check_text
from ..hooks import Deny

MAX_BODY = 32 << 20


class Approval(BaseModel):
    id: str
    approved: bool | None = Field(default=None, strict=True)
    reason: str | None = Field(default=None, max_length=10_000)


class Part(BaseModel):
    type: str
    text: str = ""
    state: str | None = None
    approval: Approval | None = None
    url: str = ""
    filename: str | None = None
    media_type: str = Field(default="", alias="mediaType")

    def attachment(self) -> Attachment:
        """Return the file of a `file` part. Only a data URL is taken, so that the server fetches nothing."""
        header, _, data = self.url.partition(",")
        name = self.filename or f"file{mimetypes.guess_extension(self.media_type) or ''}"
        if header.startswith("data:") and header.endswith(";base64"):
            with suppress(ValueError):
                return Attachment(name, base64.b64decode(data, validate=True))
        raise _invalid(f"The `url` of the file {name!r:.100} must be a data URL in base64.")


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
    go_on: bool = Field(default=False, alias="continue")

    def prompt(self) -> str | None:
        """Return the user's text. None means that the last message is the assistant's, whose turn goes on."""
        last = self._last()
        if self.trigger == "regenerate-message" or (last.role == "user" and self.message_id):
            raise _invalid("A turn changes files, so it cannot be edited or made again. Undo it, then send.")
        if last.role == "assistant":
            return None
        for part in last.parts:
            if part.type not in ("text", "file") and not part.type.startswith("data-"):
                kind = f"{part.type!r:.50}"
                raise _invalid(f"A message holds text and files only, not a {kind}.")
        text = "\n\n".join(part.text for part in last.parts if part.type == "text")
        if not text.strip() and any(part.type == "file" for part in last.parts):
            return "See what I attached."
        check_text(text, "message")
        if len(text) > MAX_PROMPT:
            detail = f"The message has over {MAX_PROMPT:,} characters. Put it in a file in the sandbox."
            raise _invalid(detail)
        return text

    def attachments(self) -> list[Attachment]:
        last = self._last()
        return load([part.attachment() for part in last.parts if part.type == "file" and last.role == "user"])

    def asks_to_go_on(self) -> bool:
        """Return whether the user chose to continue. `useChat` also resends a turn's parts by itself."""
        return self.go_on or not self._last().parts

    def approvals(self) -> dict[str, bool | Deny]:
        """Return the answers to approval requests in the last message, by call id."""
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


class SteerRequest(BaseModel, extra="forbid"):
    text: str


class RenameRequest(BaseModel, extra="forbid"):
    title: str


class HighlightRequest(BaseModel, extra="forbid"):
    code: str
    language: str


async def read_body(request: Request) -> bytes:
    """Read a JSON body of bounded size.

    Requiring the content type protects an app that signs in by cookie: a cross-site form cannot send it.
    """
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise _invalid("Send a JSON body, with `Content-Type: application/json`.")
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_BODY:
            detail = f"A body may have {MAX_BODY >> 20} MiB. Send only the new message, with smaller files."
            raise TooLargeError("body_too_large", detail)
    return bytes(body) or b"{}"


def _invalid(detail: str) -> InvalidRequestError:
    return InvalidRequestError("invalid_request", detail)
