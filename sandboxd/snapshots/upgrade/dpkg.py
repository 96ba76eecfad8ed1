"""Merges dpkg's database, so that it describes the merged files and all dependencies hold.

Each package comes whole from one side. If both changed it, the higher version wins. A version from the image
is held back if it does not fit the user's packages.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable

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
    """Returns the names of the packages that do not get the image's version."""
    merge.apply()
    for path in merge.conflicts:
        for parse in (parse for start, parse in FORMATS.items() if path.startswith(start)):
            records = merge_records(*(parse(merge.text(side, path)) for side in SIDES))
            merge.write_text(path, "".join(records.values()))
    if merge.find("user", STATUS) == merge.find("base", STATUS):
        return []
    base, user, image = (parse_status(merge.text(side, STATUS)) for side in SIDES)
    changed = [key for key in {**base, **image} if image.get(key) not in (base.get(key), user.get(key))]
    updates = {
        key for key in changed if user.get(key) == base.get(key) or _replaces(image.get(key), user.get(key))
    }
    held_back = _hold_back(merge, user, image, updates)
    info_files, result = _info_files(merge), _updated(user, image, updates)
    for key in changed:
        if key not in updates:
            _keep_user_package(merge, user.get(key), image.get(key), info_files)
        elif key in user and user[key] != base.get(key):
            _replace_user_package(merge, user[key], image[key], info_files)
        else:
            _add_new_files(merge, base.get(key), image.get(key))
    if changed:
        merge.write_text(STATUS, "".join(package.text for _, package in sorted(result.items())))
    behind = {key for key, package in result.items() if _is_newer(image.get(key), package)}
    return sorted(held_back.intersection(user) | behind)


def _is_newer(image: Package | None, user: Package | None) -> bool:
    if not (image and user and user.is_installed and image.is_installed):
        return False
    return compare_versions(image.version, user.version) > 0


def _replaces(image: Package | None, user: Package | None) -> bool:
    """Whether the image's version replaces one that the user installed."""
    return bool(user and not user.is_on_hold and _is_newer(image, user))


def _updated(user: Packages, image: Packages, updates: set[str]) -> Packages:
    unchanged = {key: package for key, package in user.items() if key not in updates}
    return unchanged | {key: image[key] for key in updates if key in image}


def _hold_back(merge: Merge, user: Packages, image: Packages, updates: set[str]) -> set[str]:
    """Remove updates until they break nothing that was intact, and return those that were removed."""
    held_back: set[str] = set()
    broken_before = set(violations(user, merge.check_time))
    names = {
        key: {name for side in (user, image) if key in side for name in side[key].names} for key in updates
    }
    while True:
        culprits = set()
        for key, others in set(violations(_updated(user, image, updates), merge.check_time)) - broken_before:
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


def _listed(merge: Merge, side: Side, package: Package | None) -> set[str]:
    return set(lines(merge.text(side, f"{INFO}/{package.info_name}.list"))) if package else set()


def _keep_user_package(
    merge: Merge, user: Package | None, image: Package | None, info: dict[str, set[str]]
) -> None:
    records = (path for package in (user, image) if package for path in info.get(package.info_name, ()))
    for path in sorted({*records, *_listed(merge, "user", user), *_listed(merge, "image", image)}):
        merge.take("user", path)


def _replace_user_package(merge: Merge, user: Package, image: Package, info: dict[str, set[str]]) -> None:
    """Take the image's files in place of those that the user installed, except what the user made by hand."""
    own, new = _listed(merge, "user", user), _listed(merge, "image", image)
    by_hand = _edited_files(merge, user)
    for path in own | new:
        _, entry = merge.find("user", path)
        is_setting = entry and entry.attributes.target and path.startswith("/etc/")  # a link has no checksum
        if entry and (path not in own or is_setting) and entry != merge.find("base", path)[1]:
            by_hand.add(path)
    for path in sorted({*info.get(user.info_name, ()), *info.get(image.info_name, ()), *own, *new} - by_hand):
        merge.take("image", path)


def _add_new_files(merge: Merge, base: Package | None, image: Package | None) -> None:
    """Add the files that are new in a package, even where the user deleted a file or a directory."""
    for path in sorted(_listed(merge, "image", image) - _listed(merge, "base", base)):
        if not merge.find("result", path)[1]:
            merge.take("image", path)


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
        if entry and entry.is_file:
            for piece in file_bytes(merge.trees, entry):
                merge.check_time()
                digest.update(piece)
        if digest.hexdigest() != checksum:
            edited.add(path)
    return edited
