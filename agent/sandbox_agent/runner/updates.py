"""Tells the model what has changed around it: its tools, the user's wishes, a restored sandbox."""

from ..events import Notice, Steered
from ..history.entries import Facts, Note, Tools
from .state import Run

RESTORED = (
    "The sandbox was stopped and has been restored since your last command. Files are back, with your "
    "shell's directory and variables. Processes are not: start again any server or job that you need."
)
REPLACED = "The sandbox was deleted and made anew since your last command. Its earlier files are gone."


def update_tools(run: Run) -> None:
    """Store the run's tool definitions, if the thread is new or the stored definitions are outdated.

    New definitions invalidate the prompt cache and all thinking so far. So the stored ones stay if only a
    description differs, or if a tool is gone whose calls we can refuse. We cannot refuse the calls of a tool
    that the provider runs, so a removed tool that has no `input_schema` does force new definitions.
    """
    stored = {tool["name"]: tool for tool in run.conversation.tools}
    wanted = {name: tool._definition() for name, tool in run.tools.items()}
    has_messages = bool(run.conversation.messages.items)
    if has_messages and "skill" not in stored and "bash" in wanted and not run.definition.skills:
        wanted.pop("skill", None)  # a skill that has appeared in the sandbox can be read with bash
    ignored = {"description": ""}
    changed = any(tool | ignored != stored.get(name, {}) | ignored for name, tool in wanted.items())
    must_remove = any("input_schema" not in stored[name] for name in stored.keys() - wanted.keys())
    if changed or must_remove or not has_messages:
        run.log.add(Tools(definitions=list(wanted.values())))


async def take_steering(run: Run) -> bool:
    """Move the messages that the user has sent meanwhile into the conversation. Returns whether any came."""
    messages = [] if run.is_subagent else await run.log.read_inbox()
    if messages:
        await run.log.save(*messages)
    for message in messages:
        run.emit(Steered(message.text))
    return bool(messages)


def note_problems(run: Run) -> None:
    """Report the files that did not load: to the user in every run, and to the model if the list is new."""
    for problem in run.workspace.problems:
        run.emit(Notice(problem))
    if (problems := "\n".join(run.workspace.problems)) != run.conversation.facts.problems:
        run.log.add(Note(text=problems, facts=Facts(problems=problems)))


async def note_session(run: Run, session: str | None) -> None:
    """Tell the model if the sandbox was restored or replaced. `session` is where the latest command ran."""
    previous = run.conversation.facts.session
    if not session or session == previous:
        return
    run.log.add(Note(facts=Facts(session=session)))
    if not previous:
        return
    losses = []
    async for past in run.sandbox.sessions():
        if past.lost_since and past.ended_at:
            losses.append(
                f"What changed between {past.lost_since:%F %T} and {past.ended_at:%F %T} UTC was lost with "
                "its container, so check work from then before you rely on it."
            )
        if past.id == previous:
            run.log.add(Note(text=" ".join([RESTORED, *losses])))
            break
    else:
        run.log.add(Note(text=REPLACED))
    for message in losses:
        run.emit(Notice(message))
