"""Exports a snapshot, or one path in it, as a tar stream."""

import stat
import tarfile
from collections.abc import Iterable, Iterator
from decimal import Decimal

from ..guest.protocol.changes import Attributes
from ..guest.protocol.layout import HOME
from .contents import raise_if_known_damage, records, zeros
from .difference import Difference, differences
from .trees import Entry, Trees

TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
PART_BYTES = 512 << 10


def export(trees: Trees, path: str, entry: Entry) -> Iterator[bytes]:
    """Yield a tar archive of `entry`, in parts. The guest's own folder is left out.

    Member names start with the last component of `path`, so the root's entries are at the top level.
    """
    raise_if_known_damage(trees, differences(trees, None, entry, path, hide=HOME))
    buffer = bytearray()
    members = differences(trees, None, entry, path, hide=HOME)
    for piece in tar_pieces(trees, members, len(path.rpartition("/")[0]) + 1):
        buffer += piece
        if len(buffer) >= PART_BYTES:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)


def tar_pieces(
    trees: Trees, members: Iterable[Difference], prefix_length: int, *, exact_times: bool = False
) -> Iterator[bytes]:
    """Yield a tar archive of added entries. Names lose their first `prefix_length` characters."""
    first_names: dict[str, str] = {}
    position = end = 0  # within the member that is being written
    for record, data in records(trees, members):
        if record[0] == "data":
            yield from zeros(record[1] - position)
            yield data
            position = record[1] + len(data)
        else:
            yield from zeros(end - position)
            attributes = Attributes(*record[2:])
            member = _member(record[1][prefix_length:] or ".", attributes, first_names)
            if exact_times:
                member.pax_headers = {
                    **member.pax_headers,
                    "mtime": f"{Decimal(attributes.mtime_ns).scaleb(-9):f}",
                }
            yield member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
            position, end = 0, member.size + -member.size % tarfile.BLOCKSIZE
    yield from zeros(end - position + 2 * tarfile.BLOCKSIZE)


def _member(name: str, attrs: Attributes, first_names: dict[str, str]) -> tarfile.TarInfo:
    """Build a tar header. `first_names` remembers each hard-linked file's first name, for later links."""
    member = tarfile.TarInfo(name)
    member.mode, member.uid, member.gid = stat.S_IMODE(attrs.mode), attrs.uid, attrs.gid
    member.mtime = attrs.mtime_ns // 10**9
    xattrs = {}
    for key, value in (attrs.xattrs or {}).items():
        xattrs[f"SCHILY.xattr.{key}"] = bytes.fromhex(value).decode(errors="surrogateescape")
    member.pax_headers = xattrs
    if attrs.link and first_names.setdefault(attrs.link, name) != name:
        member.type, member.linkname = tarfile.LNKTYPE, first_names[attrs.link]
    else:
        member.type = TYPES[stat.S_IFMT(attrs.mode)]
        member.linkname = attrs.target or ""
        member.size = attrs.size
    return member
