"""Writes and erases a conversation's files in its sandbox: its transcript, attachments and long outputs."""

import json
from datetime import UTC, datetime
from shlex import quote

from sandboxd import AsyncSandbox, Client, Sandbox

FOLDER = "/var/lib/sandbox-agent"  # outside the working directory, so that git neither commits nor cleans it
FILE = "conversations.jsonl"
OUTPUTS = "/tmp/agent-output"
# Version 0.1 kept the transcript in the working directory, where it stays if it is there.
FIND_FILE = f"""
transcript={FOLDER}/{FILE}
if [ ! -e $transcript ] && [ -f {FILE} ] && read -r first _ < {FILE} && [ "$first" = '{{"conversation":' ]
then
    transcript=${{PWD%/}}/{FILE}
fi
"""


async def append(
    sandbox: AsyncSandbox, path: str, conversation: str, role: str, text: str, status: str | None = None
) -> None:
    line = {"conversation": conversation, "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "role": role}
    line["text"] = text
    if status:
        line["status"] = status
    data = json.dumps(line, ensure_ascii=False) + "\n"
    (await sandbox.exec(f"cat >> {quote(path)}", stdin=data, timeout=30, internal=True)).check()


def output_path(conversation: str, call: str) -> str:
    return f"{OUTPUTS}/{conversation}/{call}.txt"


def attachments_folder(conversation: str) -> str:
    return f"{FOLDER}/attachments/{conversation}"


def erase(sandbox: Sandbox | AsyncSandbox, conversation: str) -> None:
    """Remove a conversation's attachments, its long outputs and its lines in the transcript.

    The lines are found by how they start. No message's text can match that, because its quotes are escaped.
    """
    line_start = quote(json.dumps({"conversation": conversation}).removesuffix("}") + ",")
    script = f"""
        rm -rf {OUTPUTS}/{quote(conversation)} {quote(attachments_folder(conversation))}
        {FIND_FILE}
        [ -f "$transcript" ] || exit 0
        grep -avF {line_start} "$transcript" > "$transcript.new"
        [ $? -lt 2 ] && mv "$transcript.new" "$transcript"
    """
    with Client.of(sandbox) as client:
        client.sandbox(sandbox.name, create=False).exec(script, internal=True).check()
