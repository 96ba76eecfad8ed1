"""Writes and erases a conversation's files in its sandbox: lines in conversations.jsonl, and long outputs."""

import json
from datetime import UTC, datetime
from shlex import quote

from sandboxd import AsyncSandbox, Client, Sandbox

FILE = "conversations.jsonl"
OUTPUTS = "/tmp/agent-output"


async def append(
    sandbox: AsyncSandbox, conversation: str, role: str, text: str, status: str | None = None
) -> None:
    line = {"conversation": conversation, "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "role": role}
    line["text"] = text
    if status:
        line["status"] = status
    data = json.dumps(line, ensure_ascii=False) + "\n"
    (await sandbox.exec(f"cat >> {FILE}", stdin=data, timeout=30)).check()


def output_path(conversation: str, call: str) -> str:
    return f"{OUTPUTS}/{conversation}/{call}.txt"


def erase(sandbox: Sandbox | AsyncSandbox, conversation: str) -> None:
    """Remove a conversation's long outputs and its lines in the transcript.

    The lines are found by how they start. No message's text can match that, because its quotes are escaped.
    """
    line_start = quote(json.dumps({"conversation": conversation}).removesuffix("}") + ",")
    script = f"""
        rm -rf {OUTPUTS}/{quote(conversation)}
        [ -f {FILE} ] || exit 0
        grep -avF {line_start} {FILE} > {FILE}.new; [ $? -lt 2 ] && mv {FILE}.new {FILE}
    """
    with Client.of(sandbox) as client:
        client.sandbox(sandbox.name, create=False).exec(script).check()
