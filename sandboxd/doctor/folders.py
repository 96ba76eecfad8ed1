"""Checks the data folder, and the free disk space."""

import os
import shlex
from pathlib import Path

from ..snapshots.space import FLOOR, free_bytes
from .findings import Finding

SECRET_FILES = ("token", "secret-key")


def check_data_folder(folder: Path) -> Finding:
    if reason := why_unwritable(folder):
        remedy = "Make it a folder that the daemon's user may write to, or set SANDBOXD_DATA_DIR to one."
        return Finding("folder", "fault", f"The data folder {folder} cannot be used: {reason}.", remedy)
    if not folder.exists():
        return Finding("folder", "ok", f"The first start makes {folder}.")
    secret_files = [folder / name for name in SECRET_FILES]
    if exposed := [str(path) for path in secret_files if path.exists() and path.stat().st_mode & 0o044]:
        detail = f"Other users may be able to read {' and '.join(exposed)}."
        return Finding("folder", "warning", detail, f"Run: chmod 600 {shlex.join(exposed)}")
    return Finding("folder", "ok", f"{folder} can be written.")


def check_disk(folders: list[Path | None], min_free_mb: int) -> Finding:
    """Check the free space on the fullest of the disks that hold these folders."""
    free_space = []
    for folder in folders:
        if folder and (free := free_bytes(_nearest_existing(folder))) is not None:
            free_space.append((free >> 20, folder))
    if not free_space:
        return Finding("disk", "skipped", "No folder's disk could be measured.")
    free_mb, folder = min(free_space, key=lambda pair: pair[0])
    detail = f"The fullest disk, that of {folder}, has {free_mb} MB free"
    remedy = "Free some of it; `sandboxd store usage` shows what deleting sandboxes would free."
    if free_mb < FLOOR >> 20:
        return Finding("disk", "fault", f"{detail}, so snapshots fail.", remedy)
    if free_mb < min_free_mb:
        detail += f". Below {min_free_mb} MB, no sandbox can be created."
        return Finding("disk", "fault", detail, f"{remedy} Or lower SANDBOXD_MIN_FREE_MB.")
    return Finding("disk", "ok", f"{detail}.")


def why_unwritable(folder: Path) -> str | None:
    """Return why a folder cannot be written to, or None. A missing folder is fine if it can be created."""
    nearest = _nearest_existing(folder)
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    if not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        return f"this user may not write to {nearest}"
    return None


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))
