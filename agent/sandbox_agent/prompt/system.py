"""What the model is told besides the user's words: all of it as a thread starts, and later what changed."""

import difflib
from typing import TYPE_CHECKING, Literal

from ..events import Notice
from ..history import entries
from .workspace import MEMORY_FILE

if TYPE_CHECKING:
    from ..runner.state import Run

RESTORED = (
    "The sandbox was stopped and has been restored since your last command. Files are back, with your "
    "shell's directory and variables. Processes are not: start again any server or job that you need."
)
REPLACED = "The sandbox was deleted and made anew since your last command. Its earlier files are gone."


def start_thread(run: "Run", reason: Literal["start", "handoff", "summary"]) -> None:
    facts = _facts(run)
    parts = [f"Your working directory is {run.workspace.home}."]
    if run.definition.memory:
        parts.append(_memory(run, facts["memory"]))
    if facts["skills"]:
        parts.append(_skills(facts["skills"]))
    run.log.add(entries.Thread(system=[run.instructions, "\n\n".join(parts)], reason=reason))
    run.log.add(entries.Note(facts=facts))


def note_changes(run: "Run") -> None:
    """Appended, since a changed system prompt would lose the cache and all thinking so far."""
    known = run.conversation.facts
    for topic, now in _facts(run).items():
        if now == (before := known.get(topic, "")):
            continue
        if topic == "instructions":
            text = f"Your instructions have changed. These replace the earlier ones:\n\n{now}"
        elif topic == "skills":
            text = f"Your skills have changed. {_skills(now)}" if now else "You no longer have any skills."
        else:
            lines = difflib.unified_diff(before.splitlines(), now.splitlines(), n=1, lineterm="")
            patch = "\n".join(list(lines)[2:])
            text = f"{MEMORY_FILE} has changed. " + min(
                _memory(run, now), f"The difference:\n{patch}", key=len
            )
        run.log.add(entries.Note(text=text, facts={topic: now}))


def note_problems(run: "Run") -> None:
    for problem in run.workspace.problems:
        run.emit(Notice(problem))
    if (problems := "\n".join(run.workspace.problems)) != run.conversation.facts.get("problems", ""):
        run.log.add(entries.Note(text=problems, facts={"problems": problems}))


def update_tools(run: "Run") -> None:
    """The stored definitions stay, for the same reason, unless they lack something that a call would need."""
    stored = {tool["name"]: tool for tool in run.conversation.tools}
    wanted = {name: tool._definition() for name, tool in run.tools.items()}
    begun = bool(run.conversation.messages.items)
    if begun and "skill" not in stored and "bash" in wanted and not run.definition.skills:
        wanted.pop("skill", None)  # one that has appeared in the sandbox can be read with bash
    unworded = {"description": ""}
    lacking = any(tool | unworded != stored.get(name, {}) | unworded for name, tool in wanted.items())
    # A call of a tool that is gone can be refused, but not if the provider runs it.
    unwanted = any("input_schema" not in stored[name] for name in stored.keys() - wanted.keys())
    if lacking or unwanted or not begun:
        run.log.add(entries.Tools(definitions=list(wanted.values())))


async def note_session(run: "Run", session: str | None) -> None:
    """`session` is that of the latest command."""
    before = run.conversation.facts.get("session")
    if not session or session == before:
        return
    run.log.add(entries.Note(facts={"session": session}))
    if not before:
        return
    lost = []
    async for past in run.sandbox.sessions():
        if past.lost_since and past.ended_at:
            lost.append(
                f"What changed between {past.lost_since:%F %T} and {past.ended_at:%F %T} UTC was lost with "
                "its container, so check work from then before you rely on it."
            )
        if past.id == before:
            run.log.add(entries.Note(text=" ".join([RESTORED, *lost])))
            break
    else:
        run.log.add(entries.Note(text=REPLACED))
    for message in lost:
        run.emit(Notice(message))


def _facts(run: "Run") -> dict[str, str]:
    skills = [
        f"- {skill.name}: {skill.description}" + (f" ({skill.folder})" if skill.in_sandbox else "")
        for skill in run.workspace.skills.values()
    ]
    facts = {"instructions": run.instructions, "skills": "\n".join(skills)}
    return facts | ({"memory": run.workspace.memory} if run.definition.memory else {})


def _memory(run: "Run", memory: str) -> str:
    path = run.workspace.home / MEMORY_FILE
    return f"{path} holds:\n<memory>\n{memory}\n</memory>" if memory else f"{path} is empty so far."


def _skills(listed: str) -> str:
    return (
        "Skills are instructions for kinds of task. Before you begin such a task, load the skill with the "
        f"`skill` tool, or if you lack that, read the SKILL.md in its folder.\n{listed}"
    )
