"""Reports what was and was not done in a run that did not complete."""

import json

from ..history.conversation import Conversation, ToolUse
from ..results import ToolCall

MAX_LISTED, MAX_LABEL = 10, 120


def stop_report(conversation: Conversation, status: str, detail: str) -> str:
    """Write the report from the stored conversation, so that it costs no request to the model."""
    uses = conversation.uses.values()
    ran = [use for use in uses if use.state == "started" and use.result]
    not_run = [use for use in uses if not (use.state == "started" and use.result)]
    lines = [f"Stopped ({status}). {detail} The task is not finished."]
    lines += _list_calls("Calls made", ran) or ["No call was made."]
    lines += _list_calls("Calls not made or not ended", not_run)
    if conversation.last_text:
        lines.append(f"The model last said: {conversation.last_text}")
    return "\n".join(lines)


def describe_call(call: ToolCall) -> str:
    """Format a call for people: a command as `$ command`, and any other call as its name and input."""
    if call.name == "bash" and isinstance(command := call.input.get("command"), str):
        return f"$ {command}"
    return f"{call.name} {json.dumps(call.input, ensure_ascii=False)}"


def _list_calls(title: str, uses: list[ToolUse]) -> list[str]:
    if not uses:
        return []
    count = f"{len(uses)}, the last {MAX_LISTED} shown" if len(uses) > MAX_LISTED else len(uses)
    lines = [f"{title} ({count}):"]
    for use in uses[-MAX_LISTED:]:
        label = " ".join(describe_call(use.call)[:1000].split())
        label = label if len(label) <= MAX_LABEL else f"{label[: MAX_LABEL - 3]}..."
        lines.append(f"- {label} ({use.result.summary.splitlines()[0] if use.result else 'Waiting.'})")
    return lines
