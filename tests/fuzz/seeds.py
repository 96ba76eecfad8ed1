"""Well-formed input, from which fuzzing starts."""

import stat

from sandboxd.guest.protocol.changes import CHUNK, Attributes
from sandboxd.snapshots import packs

SUMMARY = {
    "state": "finished",
    "started_at": 1.5,
    "exit_code": 0,
    "duration": 1,
    "notices": ["a"],
    "command": "",
}


def put(path, kind=stat.S_IFREG, **overrides):
    return ["put", path, *Attributes(kind | 0o755, 0, 0, 1, 0, None, None, None)._replace(**overrides)], b""


RECORDS = [
    put("", stat.S_IFDIR),
    put("/a", stat.S_IFDIR, xattrs={"user.a": "00ff"}),
    put("/a/small", size=2),
    (["data", 0, 2], b"hi"),
    put("/a/sparse", size=3 * CHUNK),
    (["data", CHUNK, 1], b"x"),
    put("/b", stat.S_IFLNK, target="a/small"),
    put("/c", stat.S_IFIFO),
    (["gone", "/d"], b""),
]
TWINS = [put("", stat.S_IFDIR), put("/e", link="0" * 24), put("/f", link="0" * 24)]


def pack_of(*contents):
    """With its blobs by id."""
    blobs = {packs.blob_id(data): data for data in contents}
    return packs.build({blob: packs.compress(data) for blob, data in blobs.items()})[0], blobs
