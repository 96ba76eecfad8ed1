"""What a conversation leaves in its sandbox: lines in conversations.jsonl, and long outputs."""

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
    line |= {"text": text} | ({"status": status} if status else {})
    (
        await sandbox.exec(f"cat >> {FILE}", stdin=json.dumps(line, ensure_ascii=False) + "\n", timeout=30)
    ).check()


def output_path(conversation: str, call: str) -> str:
    return f"{OUTPUTS}/{conversation}/{call}.txt"


def erase(sandbox: Sandbox | AsyncSandbox, conversation: str) -> None:
    start = quote(
        json.dumps({"conversation": conversation})[:-1] + ","
    )  # inside a text its quotes are escaped
    script = f"""
        rm -rf {OUTPUTS}/{quote(conversation)}
        [ -f {FILE} ] || exit 0
        grep -avF {start} {FILE} > {FILE}.new; [ $? -lt 2 ] && mv {FILE}.new {FILE}
    """
    with Client.of(sandbox) as client:
        client.sandbox(sandbox.name, create=False).exec(script).check()
