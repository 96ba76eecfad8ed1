"""Merges dpkg's database, so that it describes the merged files and all dependencies hold.

Each package comes whole from one side. If both changed it, the higher version wins. A version from the image
is held back if it does not fit the user's packages.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from ..contents import file_bytes
from .debian import Package, Packages, compare_versions, parse_status, violations
from .merge import SIDES, Merge, Side
from .records import Records, field, lines, merge_records, paragraphs

HOME = "/var/lib/dpkg"
STATUS, INFO = f"{HOME}/status", f"{HOME}/info"

# How to split the other files in which packages have records, by the start of their path.
FORMATS: dict[str, Callable[[str], Records]] = {
    f"{HOME}/diversions": lambda text: {
        m[1]: m[0] for m in re.finditer(r"^(.*)\n.*\n.*\n", text, re.MULTILINE)
    },
    f"{HOME}/statoverride": lambda text: lines(text, key=lambda line: line.split(" ", 3)[-1]),
    f"{HOME}/triggers/": lines,
    "/var/lib/apt/extended_states": lambda text: paragraphs(text, "Package", "Architecture"),
    "/var/cache/debconf/config.dat": lambda text: paragraphs(text, "Name"),
    "/var/cache/debconf/templates.dat": lambda text: paragraphs(text, "Name"),
}


def merge_packages(merge: Merge) -> list[str]:
    """Returns the names of the packages that are held back."""
    merge.apply()
    for path in merge.conflicts:
        for parse in (parse for start, parse in FORMATS.items() if path.startswith(start)):
            records = merge_records(*(parse(merge.text(side, path)) for side in SIDES))
            merge.write_text(path, "".join(records.values()))
    if STATUS not in merge.conflicts:
        return []
    base, user, image = (parse_status(merge.text(side, STATUS)) for side in SIDES)
    changed = [key for key in {**base, **image} if image.get(key) not in (base.get(key), user.get(key))]
    updates = {
        key for key in changed if user.get(key) == base.get(key) or _is_newer(image.get(key), user.get(key))
    }
    held_back = _hold_back(user, image, updates)
    info_files = _info_files(merge)
    for key in changed:
        if key not in updates or user.get(key) != base.get(
            key
        ):  # otherwise its files are the image's already
            versions: dict[Side, Package | None] = {"user": user.get(key), "image": image.get(key)}
            _take_package(merge, "image" if key in updates else "user", versions, info_files)
    merge.write_text(
        STATUS, "".join(package.text for _, package in sorted(_updated(user, image, updates).items()))
    )
    on_hold = {key for key in changed if key in user and key in image and user[key].is_on_hold}
    return sorted(held_back.intersection(user) | on_hold)


def _is_newer(image: Package | None, user: Package | None) -> bool:
    """Whether the image's version replaces one that the user installed."""
    if not (image and user and user.is_installed and image.is_installed) or user.is_on_hold:
        return False
    return compare_versions(image.version, user.version) > 0


def _updated(user: Packages, image: Packages, updates: set[str]) -> Packages:
    unchanged = {key: package for key, package in user.items() if key not in updates}
    return unchanged | {key: image[key] for key in updates if key in image}


def _hold_back(user: Packages, image: Packages, updates: set[str]) -> set[str]:
    """Remove updates until they break nothing that was intact, and return those that were removed."""
    held_back: set[str] = set()
    broken_before = set(violations(user))
    names = {
        key: {name for side in (user, image) if key in side for name in side[key].names} for key in updates
    }
    while True:
        culprits = set()
        for key, others in set(violations(_updated(user, image, updates))) - broken_before:
            culprits |= {key} & updates or {other for other in updates if names[other] & others}
        if not culprits:
            return held_back
        updates -= culprits
        held_back |= culprits


def _info_files(merge: Merge) -> dict[str, set[str]]:
    """Group the paths in dpkg's `info` directory by their package."""
    found = defaultdict(set)
    for name in merge.names("user", INFO) + merge.names("image", INFO):
        found[name.rpartition(".")[0]].add(f"{INFO}/{name}")
    return found


def _take_package(
    merge: Merge,
    winner: Literal["user", "image"],
    versions: dict[Side, Package | None],
    info_files: dict[str, set[str]],
) -> None:
    """Give the result one side's files of a package. A file that the user edited by hand stays."""
    paths: set[str] = set()
    for side, package in versions.items():
        if package:
            paths |= info_files.get(package.info_name, set())
            paths.update(lines(merge.text(side, f"{INFO}/{package.info_name}.list")))
    if winner == "image" and (own := versions["user"]):
        paths -= _edited_files(merge, own)
    for path in sorted(paths):
        merge.take(winner, path)


def _edited_files(merge: Merge, package: Package) -> set[str]:
    """Return the files of the user's package that no longer have the checksum that dpkg recorded."""
    listed = (
        line.split(maxsplit=1) for line in lines(merge.text("user", f"{INFO}/{package.info_name}.md5sums"))
    )
    recorded = {f"/{words[1]}": words[0] for words in listed if len(words) == 2}
    recorded |= dict(re.findall(r"^ ?(/.*) ([0-9a-f]{32})\b", field(package.text, "Conffiles"), re.MULTILINE))
    edited = set()
    for path, checksum in recorded.items():
        digest, (_, entry) = hashlib.md5(usedforsecurity=False), merge.find("user", path)
        if entry and entry.is_file and entry.size < 1 << 30:
            for piece in file_bytes(merge.trees, entry):
                digest.update(piece)
        if digest.hexdigest() != checksum:
            edited.add(path)
    return edited
