"""What snapshots add to the store, for a workspace of 400 MB of installed Python packages."""

import sysconfig
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.support.daemon import Daemon

from .report import verdict

WORKSPACE = 400_000_000
FORKS = 100


def run(daemon: Daemon) -> bool:
    box = daemon.client.sandbox("storage", snapshot_interval=None)
    unpack = box.spawn("tar x", keep_stdin_open=True)
    box.write_stdin(unpack.id, _workspace(), close=True)
    box.exec("tar x", keep_stdin_open=True, id=unpack.id).check()
    files, size = box.exec("find . -type f | wc -l; du -sb . | cut -f1").stdout.split()
    target = box.exec("find . -name '*.py' -size +20k -size -40k | sort | head -1").stdout.strip()

    def added(label: str, step: Callable[[], object]) -> int:
        before, began = daemon.stored_bytes(), time.perf_counter()
        step()
        seconds, grown = time.perf_counter() - began, daemon.stored_bytes() - before
        print(f"{label:36}{seconds:10.2f}{grown / 1000:12,.0f}")
        return grown

    print(f"{f'{int(files):,} files, {int(size) / 1e6:.0f} MB':36}{'seconds':>10}{'added KB':>12}")
    added("first snapshot", box.snapshot)
    time.sleep(2)  # files written in the last two seconds are read once more
    box.snapshot()
    box.exec(["sed", "-i", "1i # edited", target]).check()
    edit = added("snapshot after a one-line edit", box.snapshot)
    forks = added(f"{FORKS} forks", lambda: [box.fork(f"fork-{n}") for n in range(FORKS)])
    fork = daemon.client.sandbox("fork-0", wake=False)
    added("restore of one, to first result", lambda: fork.exec("true").check())
    digest = "find . -type f | sort | xargs -d '\\n' cat | sha256sum"
    assert fork.exec(digest).check().stdout == box.exec(digest).stdout
    for info in list(daemon.client.sandboxes()):
        daemon.client.sandbox(info.name, create=False).delete()
    return verdict("an edit under 64 KB", edit < 64_000) & verdict("the forks under 1 MB", forks < 1_000_000)


def _workspace() -> Iterator[bytes]:
    """A tar of this environment's packages, repeated with a changed first line until it is large enough."""
    root, size, copy = Path(sysconfig.get_path("purelib")), 0, 0
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    while True:
        for path in paths:
            data = b"# copy %d\n" % copy + path.read_bytes()
            member = tarfile.TarInfo(f"copy{copy}/{path.relative_to(root)}")
            member.size = len(data)
            yield member.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
            if (size := size + len(data)) >= WORKSPACE:
                yield bytes(2 * tarfile.BLOCKSIZE)
                return
        copy += 1
