"""Merges users and groups. The sandbox's ids never change, because its files have them."""

from itertools import count, zip_longest

from ..difference import differences
from .merge import SIDES, Merge, Side
from .records import Records, lines, merge_records

PASSWD, GROUP = "/etc/passwd", "/etc/group"
SHADOWS = {PASSWD: "/etc/shadow", GROUP: "/etc/gshadow"}
LISTS = {GROUP: (3,), "/etc/gshadow": (2, 3)}  # the fields that list users
ID, PRIMARY_GROUP = 2, 3


def keep_user_ids(merge: Merge) -> None:
    """Renumber the image's accounts, and the owners of its files, where they disagree with the sandbox."""
    uids, gids = _new_ids(merge, PASSWD), _new_ids(merge, GROUP)
    if not (uids or gids):
        return
    for path, _, entry in differences(merge.trees, None, merge.find("image", "/")[1], eager=True):
        if entry and (entry.uid in uids or entry.gid in gids):
            merge.set(
                path, entry._replace(uid=uids.get(entry.uid, entry.uid), gid=gids.get(entry.gid, entry.gid))
            )
    merge.apply()
    for path, maps in ((PASSWD, {ID: uids, PRIMARY_GROUP: gids}), (GROUP, {ID: gids})):
        merge.write_text(
            path, "".join(_renumbered(line, maps) for line in _read(merge, "image", path).values())
        )
    merge.apply()
    merge.sides["image"] = merge.sides["result"]


def merge_files(merge: Merge) -> None:
    """Merge the account files, so that each has the same accounts as its shadow file."""
    for path, shadow in SHADOWS.items():
        if path in merge.conflicts or shadow in merge.conflicts:
            names, secrets = _merged(merge, path), _merged(merge, shadow)
            secrets = _read(merge, "image", shadow) | _read(merge, "user", shadow) | secrets
            merge.write_text(path, "".join(names.values()))
            merge.write_text(shadow, "".join(secrets[name] for name in names if name in secrets))
    for path in {"/etc/subuid", "/etc/subgid", "/etc/shells"} & merge.conflicts.keys():
        merge.write_text(
            path, "".join(merge_records(*(lines(merge.text(side, path)) for side in SIDES)).values())
        )


def _new_ids(merge: Merge, path: str) -> dict[int, int]:
    """Map the image's ids that must change.

    An account that the sandbox has keeps the sandbox's id. A new one gets another id if its own is taken.
    """
    remaining = _merged(merge, path)
    own = {name: number for name, number in _ids(_read(merge, "user", path)).items() if name in remaining}
    new = _ids(_read(merge, "image", path))
    mapping = {number: own[name] for name, number in new.items() if name in own}
    taken = {*own.values(), *new.values()}
    for number in sorted(set(new.values()).intersection(own.values()) - mapping.keys()):
        taken.add(free := next(other for other in count(number) if other not in taken))
        mapping[number] = free
    return {old: number for old, number in mapping.items() if old not in (number, 0)}


def _merged(merge: Merge, path: str) -> Records:
    def merge_fields(*versions: str) -> str:
        columns = zip_longest(*(line.rstrip("\n").split(":") for line in versions), fillvalue="")
        fields = []
        for index, (base, user, image) in enumerate(columns):
            if index in LISTS.get(path, ()):
                members = merge_records(*(lines(text.replace(",", "\n")) for text in (base, user, image)))
                fields.append(",".join(members))
            else:
                fields.append(image if user == base else user)
        return ":".join(fields) + "\n"

    base, user, image = (_read(merge, side, path) for side in SIDES)
    return merge_records(base, user, image, merge_one=merge_fields)


def _read(merge: Merge, side: Side, path: str) -> Records:
    return lines(merge.text(side, path), key=lambda line: line.partition(":")[0])


def _ids(records: Records) -> dict[str, int]:
    numbers = {name: _id(line.split(":"), ID) for name, line in records.items()}
    return {name: number for name, number in numbers.items() if number is not None}


def _id(fields: list[str], index: int) -> int | None:
    text = "".join(fields[index : index + 1])
    return int(text) if text.isdecimal() and len(text) <= 10 and int(text) < 2**32 - 1 else None


def _renumbered(line: str, maps: dict[int, dict[int, int]]) -> str:
    fields = line.split(":")
    for index, mapping in maps.items():
        if (number := _id(fields, index)) is not None:
            fields[index] = str(mapping.get(number, number))
    return ":".join(fields)
