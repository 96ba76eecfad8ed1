"""Writes a thread's system prompt, and tells the model when its contents have changed.

The system prompt is stored once, when a thread starts. Later changes are appended to the messages as
notes, because a changed system prompt would invalidate the prompt cache and all thinking so far.
"""

import difflib

from ..history.entries import Facts, Note, Thread, ThreadReason
from ..history.log import Log
from .workspace import MEMORY_FILE, Workspace


def start_thread(log: Log, instructions: str, workspace: Workspace, reason: ThreadReason) -> None:
    """Start a thread whose system prompt has the instructions, working directory, memory and skills."""
    facts = Facts(instructions=instructions, skills=_list_skills(workspace))
    parts = [f"Your working directory is {workspace.home}."]
    if workspace.memory is not None:
        facts.memory = workspace.memory
        parts.append(_memory_section(workspace))
    if facts.skills:
        parts.append(_skills_section(facts.skills))
    log.add(Thread(system=[instructions, "\n\n".join(parts)], reason=reason), Note(facts=facts))


def note_changes(log: Log, instructions: str, workspace: Workspace) -> None:
    """Add a note for each of the instructions, skills and memory that differs from what the model knows."""
    known, skills, memory = log.conversation.facts, _list_skills(workspace), workspace.memory
    if instructions != known.instructions:
        text = f"Your instructions have changed. These replace the earlier ones:\n\n{instructions}"
        log.add(Note(text=text, facts=Facts(instructions=instructions)))
    if skills != known.skills:
        text = f"Your skills have changed. {_skills_section(skills)}"
        log.add(Note(text=text if skills else "You no longer have any skills.", facts=Facts(skills=skills)))
    if memory is not None and memory != known.memory:
        lines = difflib.unified_diff(known.memory.splitlines(), memory.splitlines(), n=1, lineterm="")
        patch = "\n".join(list(lines)[2:])  # without the two lines of file names
        shorter = min(_memory_section(workspace), f"The difference:\n{patch}", key=len)
        log.add(Note(text=f"{MEMORY_FILE} has changed. {shorter}", facts=Facts(memory=memory)))


def _list_skills(workspace: Workspace) -> str:
    return "\n".join(
        f"- {skill.name}: {skill.description}" + (f" ({skill.folder})" if skill.in_sandbox else "")
        for skill in workspace.skills.values()
    )


def _memory_section(workspace: Workspace) -> str:
    path, memory = workspace.home / MEMORY_FILE, workspace.memory
    return f"{path} holds:\n<memory>\n{memory}\n</memory>" if memory else f"{path} is empty so far."


def _skills_section(skill_list: str) -> str:
    return (
        "Skills are instructions for kinds of task. Before you begin such a task, load the skill with the "
        f"`skill` tool, or if you lack that, read the SKILL.md in its folder.\n{skill_list}"
    )
