"""Run on the guest's Python in a container: compares scans that rely on watches with full scans.

The arguments are a seed and a number of rounds. Each round changes /play at random, sometimes also from a
thread while a scan runs. Prints how many scans relied on watches.
"""

import ctypes
import itertools
import os
import random
import shutil
import stat
import sys
import threading
from contextlib import suppress

from guest.protocol.changes import CHUNK, Attributes
from guest.protocol.wire import Refusal
from guest.snapshot import stat_cache
from guest.snapshot.scan import Scan
from guest.snapshot.watches import Watches
from guest.system.files import filesystem_time
from guest.system.mounts import hides_links

MOVABLE = ["/play/d", "/play/d/e", "/play/d/e/f", "/play/g", "/play/g/e"]
IN_IMAGE = ["/play", "/play/image", "/play/image/deep", "/play/image/deep/er"]
READ_WRITE, SHARED = 3, 1
libc = ctypes.CDLL(None)  # the guest's Python has no mmap module
libc.mmap.restype = ctypes.c_void_p
chance = random.Random(int(sys.argv[1]))
held = []  # open files, each with its mapping or None
newly_linked = set()
done = []


def any_path():
    return f"{chance.choice([*MOVABLE, IN_IMAGE[0], IN_IMAGE[-1]])}/{chance.choice('abc')}"


def any_folder():
    return chance.choice(MOVABLE)


def keep_new_links(path):
    """Watches miss a write through a name that is added and removed between two scans, as the docs say."""
    paths = [path, *(f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)]
    if any(os.path.lexists(each) and os.lstat(each).st_ino in newly_linked for each in paths):
        raise OSError


def open_file(path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW)


def write(path):
    fd = open_file(path)
    os.pwrite(fd, chance.randbytes(chance.choice([1, 99, CHUNK + 1])), chance.choice([0, 0, 7, 2 * CHUNK]))
    os.close(fd)


def hold(path):
    fd = open_file(path)
    os.pwrite(fd, b"held", 0)
    held.append((fd, libc.mmap(None, 4, READ_WRITE, SHARED, fd, 0) if chance.random() < 0.5 else None))


def write_held(path):
    for fd, memory in held:
        if memory and os.fstat(fd).st_size >= 4:
            ctypes.memmove(memory, chance.randbytes(4), 4)
        else:
            os.pwrite(fd, chance.randbytes(4), 0)


def release(path):
    write_held(path)
    while held:
        fd, memory = held.pop()
        memory and libc.munmap(ctypes.c_void_p(memory), 4)
        os.close(fd)


def link(path):
    os.link(path, other := any_path(), follow_symlinks=False)
    newly_linked.add(os.lstat(other).st_ino)


def rename(path):
    keep_new_links(other := any_path())
    os.rename(path, other)


def remove(path):
    keep_new_links(path)
    shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)


def swap_folders(path):
    first, second = any_folder(), any_folder()
    os.rename(first, "/play/aside")
    with suppress(OSError):
        os.rename(second, first)
    os.rename("/play/aside", first if not os.path.lexists(first) else second)


OPERATIONS = [
    write,
    write,
    write,
    write,
    hold,
    write_held,
    release,
    release,
    link,
    link,
    link,
    rename,
    remove,
]
OPERATIONS += [
    swap_folders,
    lambda path: remove(chance.choice([*MOVABLE, IN_IMAGE[-1]])) if chance.random() < 0.3 else os.mkdir(path),
    lambda path: os.rename(any_folder(), any_folder()),
    lambda path: os.symlink("nowhere", path),
    lambda path: os.truncate(path, chance.choice([0, CHUNK, 3 * CHUNK])),
    lambda path: os.chmod(chance.choice([path, any_folder(), IN_IMAGE[-1]]), chance.choice([0o700, 0o755])),
    lambda path: os.setxattr(path, "user.k", chance.randbytes(2)),
]


def change():
    operation, path = chance.choice(OPERATIONS), any_path()
    with suppress(OSError, ValueError):
        operation(path)
        done.append((operation.__name__, path))


def change_until(stop):
    while not stop.is_set():
        change()


def apply(base, records):
    """Do what the daemon does: return the tree that results, as the attributes and chunks of each path."""
    tree, links, path, chunks = dict(base), {}, None, {}
    for (kind, *values), data in records:
        if kind == "data":
            chunks[values[0]] = data
        elif kind == "same":
            chunks[values[0]] = base[path][1][values[0]]
        else:
            path, attributes = values[0], Attributes(*values[1:]) if kind == "put" else None
            if (
                path in tree
                and stat.S_ISDIR(tree[path][0].mode)
                and not stat.S_ISDIR(values[1] if attributes else 0)
            ):
                tree = {other: entry for other, entry in tree.items() if not other.startswith(f"{path}/")}
            tree.pop(path, None)
            if attributes and (not path or path.rpartition("/")[0] in tree):
                tree[path] = links.get(attributes.link) or (attributes, {})
                if attributes.link:
                    links[attributes.link] = tree[path]
            chunks = tree[path][1] if path in tree else {}
    return tree


def scan(state, quiet=True):
    """Return the new state (a tree, its stat cache and its suspects), and whether the scan was full."""
    tree, cache, suspects = state
    step = Scan(cache, suspects, watches, quiet=quiet)
    return (apply(tree, step.records()), step.cache, step.suspects), step.is_full


def check(state):
    everything = Scan(stat_cache.StatCache(), None, None, quiet=True)
    expected, found = apply({}, everything.records()), state[0].copy()
    for tree, path in itertools.product((expected, found), IN_IMAGE):
        if path in tree:  # an overlay itself changes these times, as when it copies a directory up
            tree[path] = tree[path][0]._replace(mtime_ns=0), {}
    for tree in (expected, found) if hides_links() else ():  # see the driver's faults in docs/format.md
        tree.update(
            {path: (entry._replace(link=None, mtime_ns=0), chunks) for path, (entry, chunks) in tree.items()}
        )
    for path in {*expected, *found}:
        if path.startswith("/play") and expected.get(path) != found.get(path):
            sys.exit(
                f"{path}: {[tree.get(path, [None])[0] for tree in (expected, found)]}, after {done[-9:]}"
            )


def change_before_the_watch(state):
    """A file is added when a full scan has seen a folder's entry, but does not watch the folder yet."""
    global watches

    class Late(Watches):
        def add(self, fd, path):
            if path == "/play/late" and not os.path.exists("/play/late/file"):
                os.mknod("/play/late/file")
            return super().add(fd, path)

    watches = Late()
    state, _ = scan((*state[:2], None), quiet=False)
    check(state := scan(state)[0])
    return state


def move_a_mapped_file(state):
    """A folder with a mapped file is renamed when a scan has listed the mappings, but not the folder."""
    global watches

    class Moving(Watches):
        def add(self, fd, path):
            if os.path.exists("/play/before"):
                os.rename("/play/before", "/play/after")
            return super().add(fd, path)

    os.write(fd := open_file("/play/before/file"), b"data")
    ctypes.memmove(memory := libc.mmap(None, 4, READ_WRITE, SHARED, fd, 0), b"old!", 4)
    while filesystem_time() <= os.fstat(fd).st_ctime_ns:
        pass
    watches = Moving()
    state, _ = scan((*state[:2], None))
    ctypes.memmove(memory, b"new!", 4)  # the page is dirty already, so this sets no time
    libc.munmap(ctypes.c_void_p(memory), 4)
    os.close(fd)
    check(state := scan(state)[0])
    return state


def overflow(state):
    with open("/proc/sys/fs/inotify/max_queued_events") as file:
        folders = [f"/play/many/{n // 100}/{n}" for n in range(int(file.read()) // 2 + 100)]
    for folder in folders:
        os.makedirs(folder)
    state, _ = scan(state)
    for folder in folders:
        os.mknod(f"{folder}/file")
    state, was_full = scan(state)
    assert was_full
    check(state)


sys.setswitchinterval(1e-5)
watches, first = Watches(), Scan(stat_cache.StatCache(), None, None, quiet=True)
tree = apply({}, first.records())
head, watched = (tree, stat_cache.load_image(stat_cache.dump_image(first.cache)), None), 0
for _ in range(int(sys.argv[2])):
    state = head
    for _ in range(chance.randrange(6)):
        change()
    if chance.random() < 0.3:
        stop = threading.Event()
        (writer := threading.Thread(target=change_until, args=[stop])).start()
        try:
            for _ in range(3):
                with suppress(Refusal):  # fuse-overlayfs can answer EIO for a path that is being replaced
                    state, _ = scan(state, quiet=False)
        finally:
            stop.set()
            writer.join()
    state, was_full = scan(state)
    watched += not was_full
    check(state)
    if (
        chance.random() < 0.8
    ):  # otherwise the snapshot was not committed, and the next starts from the old head
        head = state
        newly_linked.clear()
release("")
os.mkdir("/play/late")
while "/play/late" in (head := scan(head)[0])[2].entries:  # until its signature is trusted
    pass
head = move_a_mapped_file(change_before_the_watch(head))
if sys.argv[3:]:
    overflow(head)
print(watched)
