"""Writes a thread's system prompt, and tells the model when its contents have changed.

The system prompt is stored once, when a thread starts. Later changes are appended to the messages as
notes, because a changed system prompt would invalidate the prompt cache and all thinking so far.
"""

import difflib
from datetime import UTC, datetime

from ..history.entries import Facts, Note, Thread, ThreadReason
from ..history.log import Log
from .workspace import MEMORY_FILE, Workspace

FOLLOW_PROJECT = (
    "Follow the project's instructions, unless the user says otherwise. When you work in another folder that "
    "has an AGENTS.md or CLAUDE.md, read that first."
)


def start_thread(
    log: Log, instructions: str, environment: str, workspace: Workspace, reason: ThreadReason
) -> None:
    """Start a thread whose system prompt has the instructions, and all that the workspace tells."""
    facts = Facts(instructions=instructions, date=_today(), environment=environment)
    facts.project, facts.skills = workspace.project, _list_skills(workspace)
    parts = [facts.date, environment, facts.project and f"{FOLLOW_PROJECT}\n{facts.project}"]
    if workspace.memory is not None:
        facts.memory = workspace.memory
        parts.append(_memory_section(workspace))
    if facts.skills:
        parts.append(_skills_section(facts.skills))
    log.add(Thread(system=[instructions, "\n\n".join(filter(None, parts))], reason=reason), Note(facts=facts))


def note_instructions(log: Log, instructions: str) -> None:
    """Add a note if the model has other instructions."""
    if instructions != log.conversation.facts.instructions:
        log.add(Note(text=instructions_note(instructions), facts=Facts(instructions=instructions)))


def instructions_note(instructions: str) -> str:
    return f"Your instructions have changed. These replace the earlier ones:\n\n{instructions}"


def note_changes(log: Log, environment: str, workspace: Workspace) -> None:
    """Add a note for each part of the workspace that differs from what the model knows."""
    known, skills, memory = log.conversation.facts, _list_skills(workspace), workspace.memory
    if (date := _today()) != known.date:
        log.add(Note(text=date, facts=Facts(date=date)))
    if environment != known.environment:
        news = [line for line in environment.splitlines() if line not in known.environment.splitlines()]
        log.add(Note(text="\n".join(news).strip() or None, facts=Facts(environment=environment)))
    if (project := workspace.project) != known.project:
        text = f"{FOLLOW_PROJECT}\n{project}" if project else "The project no longer has instructions."
        log.add(Note(text=text, facts=Facts(project=project)))
    if skills != known.skills:
        text = f"Your skills have changed. {_skills_section(skills)}"
        log.add(Note(text=text if skills else "You no longer have any skills.", facts=Facts(skills=skills)))
    if memory is not None and memory != known.memory:
        lines = difflib.unified_diff(known.memory.splitlines(), memory.splitlines(), n=1, lineterm="")
        patch = "\n".join(list(lines)[2:])  # without the two lines of file names
        shorter = min(_memory_section(workspace), f"The difference:\n{patch}", key=len)
        log.add(Note(text=f"{MEMORY_FILE} has changed. {shorter}", facts=Facts(memory=memory)))


def _today() -> str:
    return f"Today is {datetime.now(UTC):%A, %Y-%m-%d} (UTC)."


def _list_skills(workspace: Workspace) -> str:
    return "\n".join(
        f"- {skill.name}: {skill.description}" + (f" ({skill.folder})" if skill.in_sandbox else "")
        for skill in workspace.skills.values()
    )


def _memory_section(workspace: Workspace) -> str:
    path, memory = workspace.memory_path, workspace.memory
    return f"{path} holds:\n<memory>\n{memory}\n</memory>" if memory else f"{path} is empty so far."


def _skills_section(skill_list: str) -> str:
    return (
        "Skills are instructions for kinds of task. Before you begin such a task, load the skill with the "
        f"`skill` tool, or if you lack that, read the SKILL.md in its folder.\n{skill_list}"
    )
