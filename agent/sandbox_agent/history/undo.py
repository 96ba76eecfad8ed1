"""Taking back a turn, in the conversation and in the computer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sandboxd import AsyncClient, Change, NotFoundError, SandboxdError, calling_as

from ..blocking import invoke
from ..errors import AgentError, ConversationNotFoundError, SandboxUsedError
from ..events import Notice
from . import entries, forks
from .conversation import Conversation
from .log import Log

if TYPE_CHECKING:
    from ..runner.state import Run

UNDO_WARNING = (
    "Processes were ended. Effects outside the sandbox, such as requests sent or commits pushed, remain."
)


@dataclass(frozen=True, kw_only=True)
class UndoResult:
    prompt: str
    """The user's message that began the turn."""
    changes: tuple[Change, ...]
    """What had happened to each path since, and is now taken back."""
    replaced_snapshot: str
    """Holds the files as they were before the undo."""
    warning: str = UNDO_WARNING


def caller_name(conversation: Conversation) -> str:
    return f"agent-{conversation.key}"


async def _checkpoint(run: "Run", prompt: str) -> entries.Turn:
    """A turn that cannot have its snapshot still goes ahead."""
    info, snapshot = await run.sandbox.info(), None
    if run.definition.undo_window and info.persistent:
        try:
            snapshot = (await run.sandbox.snapshot(keep_for=run.definition.undo_window)).id
        except SandboxdError as error:
            run.emit(Notice(f"This turn cannot be undone, since its snapshot failed. {error.detail}"))
    alone_since = info.caller_since if info.caller == caller_name(run.conversation) else None
    return entries.Turn(prompt=prompt, sandbox_id=info.id, snapshot=snapshot, alone_since=alone_since)


async def undo(log: Log, client: AsyncClient, name: str, *, force: bool, dry_run: bool) -> UndoResult:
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
    if not force and (info.caller, info.caller_since) != (caller_name(conversation), turn.alone_since):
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
        with calling_as(caller_name(conversation)):
            replaced = (await sandbox.rollback(turn.snapshot)).replaced_snapshot or turn.snapshot
        await invoke(forks.delete_all, sandbox, conversation.id)
        await log.remove_from(turn)  # second, so that an undo which is cut short can be repeated
    changes = [change async for change in client.snapshot(replaced).diff(turn.snapshot)]
    return UndoResult(prompt=turn.prompt, changes=tuple(changes), replaced_snapshot=replaced)
