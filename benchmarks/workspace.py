"""The large workspace: 13,500 files and 400 MB, made of the Python packages that are installed here."""

import itertools
import sysconfig
import tarfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

FILES, BYTES, LARGE = 13_500, 400_000_000, 500_000
ROOT = Path(sysconfig.get_path("purelib"))

DIGEST = "find . -type f | LC_ALL=C sort | xargs -d '\\n' cat | sha256sum"
EDITED = "copy0/0/edited.py"
EDIT = f"sed -i '1i # edited' {EDITED}"


def tar(copies: int = 1, first: int = 0) -> Iterator[bytes]:
    """A file that is there again differs in two bytes of every 64 KB, so that no content is shared."""
    for copy in range(first, first + copies):
        for repeat, path in _chosen():
            data = bytearray(path.read_bytes())
            for start, mark in ((0, copy), (1, repeat)):
                if mark:
                    data[start :: 1 << 16] = bytes(byte ^ mark for byte in data[start :: 1 << 16])
            member = tarfile.TarInfo(f"copy{copy}/{repeat}/{path.relative_to(ROOT)}")
            member.size, member.uid, member.gid = len(data), 1000, 1000
            yield member.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
    member, data = tarfile.TarInfo(EDITED), Path(tarfile.__file__).read_bytes()[: 48 * tarfile.BLOCKSIZE]
    member.size, member.uid, member.gid = len(data), 1000, 1000
    yield member.tobuf() + data + bytes(2 * tarfile.BLOCKSIZE)


def describe() -> str:
    return f"{len(_chosen()):,} files, {sum(path.stat().st_size for _, path in _chosen()) / 1e6:.0f} MB"


@cache
def _chosen() -> list[tuple[int, Path]]:
    """The first small files by name, and the large ones as often as it takes to reach the size."""
    sizes = {path: path.stat().st_size for path in sorted(ROOT.rglob("*")) if path.is_file()}
    chosen = [(0, path) for path, size in sizes.items() if size < LARGE][:FILES]
    size, large = sum(sizes[path] for _, path in chosen), []
    for repeat, path in itertools.product(range(100), (path for path in sizes if sizes[path] >= LARGE)):
        if size + sizes[path] < BYTES:
            size += sizes[path] - sizes[chosen.pop()[1]]
            large.append((repeat, path))
    return sorted(chosen + large)
