"""Checks that two images are the same release of the same distribution."""

from ...errors import ConflictError
from .merge import Merge, Side


def check_same(merge: Merge) -> None:
    if (old := _release(merge, "base")) != (new := _release(merge, "image")):
        raise ConflictError(
            "other_release",
            f"The sandbox's image is {old}, and the new image is {new}. Programs that were installed in the "
            "sandbox may not work there. To upgrade anyway, use `force`.",
        )


def _release(merge: Merge, side: Side) -> str:
    """Name the distribution and its major release, such as "debian 13 trixie"."""
    text = merge.text(side, "/etc/os-release") or merge.text(side, "/usr/lib/os-release")
    values = {
        key: value.strip("\"' ") for key, _, value in (line.partition("=") for line in text.splitlines())
    }
    major = values.get("VERSION_ID", "").split(".")[: 2 if values.get("ID") in ("alpine", "ubuntu") else 1]
    words = values.get("ID"), ".".join(major), values.get("VERSION_CODENAME")
    return " ".join(filter(None, words))[:200] or "of no known distribution"
