"""Lays a sandbox's changes over another image. This works on trees in the store, and needs no container.

It is a three-way merge. The `base` is the old image, the `user` side is the sandbox's head, and the `image`
side is the new image. docs/reference/upgrades.md has the rules.
"""

from typing import NamedTuple

from ...errors import ConflictError
from ...models import Resolution
from ..capture import Captured
from ..repository import Repository
from . import accounts, dpkg, files, pip, release
from .merge import Merge

UNMERGEABLE = ("/var/lib/rpm/", "/usr/lib/sysimage/rpm/", "/lib/apk/db/", "/usr/lib/apk/db/")


class Upgraded(NamedTuple):
    files: Captured
    conflicts: dict[str, Resolution]
    held_back: list[str]


def upgrade(repository: Repository, base: str, user: str, image: str, *, force: bool) -> Upgraded:
    """Merge three trees, and store the result. Call and commit it within one GC barrier job."""
    merge = Merge(repository, base, user, image)
    if not force:
        release.check_same(merge)
    accounts.keep_user_ids(merge)
    files.merge_all(merge)
    if not force and (path := next((path for path in merge.conflicts if path.startswith(UNMERGEABLE)), None)):
        raise ConflictError(
            "cannot_merge",
            f"Both the sandbox and the new image changed the package database in {path}, which cannot be "
            "merged. Update the packages inside the sandbox instead. With `force`, its database is kept.",
        )
    accounts.merge_files(merge)
    pip.keep_user_versions(merge)
    held_back = dpkg.merge_packages(merge)
    return Upgraded(merge.finish(), merge.conflicts, held_back)
