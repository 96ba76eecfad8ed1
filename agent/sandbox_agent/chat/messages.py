"""Builds the UI messages of stored turns."""

from collections.abc import Iterable
from typing import Any

from .chunks import Chunk

Message = dict[str, Any]

STATES = {
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-denied",
    "tool-approval-request": "approval-requested",
}


def user_message(turn: int, text: str, attachments: Iterable[str]) -> Message:
    files = [{"type": "data-attachment", "data": {"name": name}} for name in attachments]
    return {"id": f"user-{turn}", "role": "user", "parts": [{"type": "text", "text": text}, *files]}


def start_chunk(turn: int) -> Chunk:
    return {"type": "start", "messageId": f"assistant-{turn}", "messageMetadata": {"status": "running"}}


def assistant_message(turn: int, chunks: Iterable[Chunk]) -> Message:
    """Assemble a turn's chunks into a message, as a client of the stream would."""
    parts: list[dict[str, Any]] = []
    by_id: dict[str, dict[str, Any]] = {}
    metadata: dict[str, Any] = {}
    for chunk in chunks:
        metadata |= chunk.get("messageMetadata", {})
        match kind := chunk["type"]:
            case "start-step":
                parts.append({"type": "step-start"})
            case "text-start" | "reasoning-start":
                parts.append({"type": kind.removesuffix("-start"), "text": "", "state": "done"})
                by_id[chunk["id"]] = parts[-1]
            case "text-delta" | "reasoning-delta":
                by_id[chunk["id"]]["text"] += chunk["delta"]
            case "source-url" | "data-steer" | "data-preview":
                parts.append(chunk)
            case "tool-input-available":
                parts.append(by_id.setdefault(chunk["toolCallId"], _tool_part(chunk)))
            case _ if kind in STATES:
                part = by_id[chunk["toolCallId"]]
                part |= {key: chunk[key] for key in ("output", "errorText") if key in chunk}
                part["state"] = STATES[kind]
                if kind == "tool-approval-request":
                    part["approval"] = {"id": chunk["approvalId"]}
                elif kind == "tool-output-denied":
                    part["approval"] = {"id": chunk["toolCallId"], "approved": False}
    return {"id": start_chunk(turn)["messageId"], "role": "assistant", "metadata": metadata, "parts": parts}


def _tool_part(chunk: Chunk) -> dict[str, Any]:
    part = {key: chunk[key] for key in ("toolCallId", "input", "providerExecuted") if key in chunk}
    nesting = {"callProviderMetadata": chunk["providerMetadata"]} if "providerMetadata" in chunk else {}
    return {"type": f"tool-{chunk['toolName']}", "state": "input-available"} | part | nesting
