"""What was and was not done in a run that did not complete. From the record, so it costs no round."""

import json

from ..history.conversation import Conversation, Use
from ..results import ToolCall

LISTED = 10


def account(conversation: Conversation, status: str, detail: str) -> str:
    uses = conversation.uses.values()
    ran = [use for use in uses if use.state == "started" and use.result]
    not_run = [use for use in uses if not (use.state == "started" and use.result)]
    lines = [f"Stopped ({status}). {detail} The task is not finished."]
    lines += _listed("Calls made", ran) or ["No call was made."]
    lines += _listed("Calls not made or not ended", not_run)
    if conversation.said:
        lines.append(f"The model last said: {conversation.said}")
    return "\n".join(lines)


def describe(call: ToolCall) -> str:
    if call.name == "bash" and isinstance(command := call.input.get("command"), str):
        return f"$ {command}"
    return f"{call.name} {json.dumps(call.input, ensure_ascii=False)}"


def _listed(title: str, uses: list[Use]) -> list[str]:
    if not uses:
        return []
    count = f"{len(uses)}, the last {LISTED} shown" if len(uses) > LISTED else len(uses)
    lines = [f"{title} ({count}):"]
    for use in uses[-LISTED:]:
        what = " ".join(describe(use.call)[:1000].split())
        what = what if len(what) <= 120 else f"{what[:117]}..."
        lines.append(f"- {what} ({use.result.summary.splitlines()[0] if use.result else 'Waiting.'})")
    return lines
