"""Takes back the last turn, in the conversation and in the sandbox."""

from dataclasses import dataclass

from sandboxd import AsyncClient, Change, NotFoundError, calling_as

from ..blocking import invoke
from ..errors import AgentError, ConversationNotFoundError, SandboxUsedError
from . import forks
from .log import Log

UNDO_WARNING = (
    "Processes were ended. Effects outside the sandbox, such as requests sent or commits pushed, remain."
)


@dataclass(frozen=True, kw_only=True)
class UndoResult:
    """What an undo took back, or would take back in a dry run."""

    prompt: str
    """The user's message that began the turn."""
    changes: tuple[Change, ...]
    """The changes to files since the turn began, with the user's own files first."""
    replaced_snapshot: str
    """The id of a snapshot that holds the files as they were before the undo."""
    warning: str = UNDO_WARNING


async def undo(log: Log, client: AsyncClient, name: str, *, force: bool, dry_run: bool) -> UndoResult:
    """Roll the sandbox `name` back to the last turn's snapshot, and remove that turn from the log."""
    conversation = log.conversation
    if not conversation.entries:
        raise ConversationNotFoundError(f"There is no conversation {conversation.id!r}.")
    if not conversation.turns:
        raise AgentError("There is no turn to undo.")
    turn, sandbox = conversation.turns[-1], await client.sandbox(name, create=False)
    info = await sandbox.info()
    if info.id != turn.sandbox_id:
        raise AgentError(f"The turn cannot be undone: the sandbox {name!r} was deleted and made anew since.")
    if not turn.snapshot:
        raise AgentError("The turn cannot be undone: no snapshot was taken before it.")
    if not force and (info.caller, info.caller_since) != (conversation.caller_name, turn.alone_since):
        raise SandboxUsedError(
            f"Someone else has used the sandbox {name!r} since that turn began, and their changes would be "
            "taken back too. Force the undo to go ahead anyway."
        )
    try:
        await client.snapshot(turn.snapshot).info()
    except NotFoundError as error:
        raise AgentError("The turn cannot be undone: its snapshot has expired or was deleted.") from error

    if dry_run:
        replaced = (await sandbox.snapshot()).id
    else:
        with calling_as(conversation.caller_name):
            replaced = (await sandbox.rollback(turn.snapshot)).replaced_snapshot or turn.snapshot
        await invoke(forks.delete_all, sandbox, conversation.id)
        await log.remove_from(turn)  # last, so that an interrupted undo can be repeated
    changes = [change async for change in client.snapshot(replaced).diff(turn.snapshot, order="relevance")]
    return UndoResult(prompt=turn.prompt, changes=tuple(changes), replaced_snapshot=replaced)
