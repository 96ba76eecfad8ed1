"""The record of when a sandbox's processes last ended, from which its next commands get a notice."""

from datetime import datetime
from typing import Any

from ..db.tables import SandboxRow, now

Ending = dict[str, Any]
"""Has the session's end `reason`, the time `at`, and in `told` the shells that have had the notice."""

FILES_KEPT = "Its files were kept."
EXPLANATIONS = {
    "stopped": ("it was stopped", FILES_KEPT),
    "idle": ("it was idle for too long", FILES_KEPT),
    "deadline": ("it reached its deadline", FILES_KEPT),
    "capacity": ("it was stopped to make room for another sandbox", FILES_KEPT),
    "memory": ("it was stopped while paused, to free memory", FILES_KEPT),
    "ran_while_paused": ("it kept using CPU while it was paused", FILES_KEPT),
    "drained": ("its pod was being deleted", FILES_KEPT),
    "crashed": ("its container crashed", FILES_KEPT),
    "rollback": ("it was rolled back", "Its files were rolled back to a snapshot."),
    "upgrade": ("it was moved to a new image", FILES_KEPT),
    "lost": ("its container was lost", "Its files are those of its last snapshot."),
}


def ended_now(reason: str) -> Ending:
    return {"reason": reason, "at": now().isoformat(), "told": []}


def after_stop(row: SandboxRow, reason: str, had_processes: bool, told: list[str]) -> Ending | None:
    """Return the record to keep after a stop.

    A stop that ended no process keeps the earlier record, for the shells that have not had it yet. So does a
    stop that only saved a crashed container.
    """
    saves_crash = reason == "recovered" and row.ending and row.ending["reason"] == "crashed" and not told
    if had_processes and not saves_crash:
        return ended_now(reason)
    return row.ending and row.ending | {"told": told}


def after_rollback(row: SandboxRow) -> Ending | None:
    """Return the record to keep after a rollback, which may come long after the processes ended."""
    return row.ending and row.ending | {"rolled_back": True}


def notice_of(row: SandboxRow) -> dict[str, Any] | None:
    """Return what the guest needs to tell each shell."""
    if not (ending := row.ending):
        return None
    cause, files = EXPLANATIONS.get(ending["reason"], EXPLANATIONS["stopped"])
    files = EXPLANATIONS["rollback"][1] if ending.get("rolled_back") else files
    services = " Its services were started again." if row.settings.get("services") else ""
    at = datetime.fromisoformat(ending["at"])
    text = f"The sandbox's processes ended at {at:%F %T} UTC, because {cause}. {files}{services}"
    return {"text": text, "told": ending["told"]}
