"""Keeps a Python package whole if both sides changed its version. The user's version wins."""

import re
from collections import defaultdict

from .merge import SIDES, Merge, Side

SUFFIX = ".dist-info"


def keep_user_versions(merge: Merge) -> None:
    changed = defaultdict(set)
    for folder, _, entry in (
        path.rpartition("/") for path in merge.added_or_removed if path.endswith(SUFFIX)
    ):
        changed[folder].add(_project(entry))
    for folder, projects in changed.items():
        base, user, image = (_installed(merge, side, folder) for side in SIDES)
        for project in projects:
            if (name := image.get(project)) in (base.get(project), user.get(project)):
                continue
            versions: dict[Side, str | None] = {"user": user.get(project), "image": name}
            for side, version in versions.items():
                for line in merge.text(side, f"{folder}/{version}/RECORD").splitlines() if version else ():
                    merge.take("user", f"{folder}/" + line.rsplit(",", 2)[0].strip('"'))
            if name:
                merge.apply()
                merge.conflicts[f"{folder}/{name}"] = "user"
                merge.take("user", f"{folder}/{name}", whole_directory=True)


def _installed(merge: Merge, side: Side, folder: str) -> dict[str, str]:
    """Return the name of each project's metadata directory, which includes its version."""
    return {_project(name): name for name in merge.names(side, folder) if name.endswith(SUFFIX)}


def _project(name: str) -> str:
    return re.sub(r"[._]+", "_", name.partition("-")[0]).lower()
