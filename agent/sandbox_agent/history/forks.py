"""Names and deletes the forks of a sandbox that subagents work in.

A fork outlasts its run if the run waits for approval or is killed, so forks are labelled with their
conversation.
"""

from contextlib import suppress

from sandboxd import AsyncSandbox, Client, NotFoundError, Sandbox

LABEL = "sandbox-agent/conversation"


def name(sandbox: str, call: str) -> str:
    return f"{sandbox[:100]}.task-{call[:12]}"


def delete_all(sandbox: Sandbox | AsyncSandbox, conversation: str) -> None:
    with Client.of(sandbox) as client:
        for info in list(client.sandboxes(prefix=name(sandbox.name, ""), labels={LABEL: conversation})):
            with suppress(NotFoundError):
                client.sandbox(info.name, create=False).delete()
