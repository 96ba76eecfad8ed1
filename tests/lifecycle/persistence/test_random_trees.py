"""Random file operations, a snapshot, and a restore into a fresh container give the same tree."""

import json
import uuid

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from sandboxd.guest.protocol.changes import CHUNK
from tests.support import images
from tests.support.boxes import cycle, python, survey

OPERATE = """
import json, os, random, shutil, sys
os.chdir("/play")
for kind, path, other, number in json.loads(sys.argv[1]):
    try:
        if kind in ("write", "append", "patch"):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            flags = {"write": os.O_TRUNC, "append": os.O_APPEND, "patch": 0}[kind]
            fd = os.open(path, flags | os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOFOLLOW)
            size, offset = (9, number) if kind == "patch" else (number, 0)
            os.pwrite(fd, random.Random(ascii(other)).randbytes(size), offset)
            os.close(fd)
        elif kind == "disguise":  # other content, with the same size and mtime
            if os.path.isfile(path):
                status = os.stat(path)
                with open(path, "r+b") as file:
                    file.write(os.urandom(min(status.st_size, 8)))
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        elif kind == "remove":
            shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
        else:
            {
                "mkdir": lambda: os.makedirs(path),
                "rename": lambda: os.rename(path, other),
                "link": lambda: os.link(path, other, follow_symlinks=False),
                "symlink": lambda: os.symlink(other, path),
                "fifo": lambda: os.mkfifo(path),
                "truncate": lambda: os.truncate(path, number),
                "chmod": lambda: os.chmod(path, number & 0o7777),
                "chown": lambda: os.lchown(path, number % 3, number % 5),
                "xattr": lambda: os.setxattr(path, "user.k", other.encode(errors="replace")),
                "unxattr": lambda: os.removexattr(path, "user.k"),
            }[kind]()
    except OSError:
        pass
"""
KINDS = """write write append patch disguise truncate remove mkdir rename
    link link symlink fifo chmod chown xattr unxattr"""

paths = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/f", "é \udcff", "new/a"])
numbers = st.sampled_from([0, 1, 4077, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 5])
operations = st.lists(
    st.tuples(st.sampled_from(KINDS.split()), paths, paths, numbers), min_size=8, max_size=25
)


@pytest.mark.slow
@settings(
    max_examples=5,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(rounds=st.lists(st.tuples(operations, st.booleans()), min_size=2, max_size=3))
def test_a_restore_gives_the_same_tree(daemon, name, rounds):
    image = images.build(f"""
        FROM {images.busybox()}
        RUN mkdir -p /play/d/e && cd /play && echo a > a && echo b > d/a && echo f > d/e/f && ln -s a b
    """)
    box = daemon.client.sandbox(f"{name}-{uuid.uuid4().hex[:6]}", image=image)
    for batch, evict in rounds:
        python(box, OPERATE, json.dumps(batch))
        expected = survey(box, "/play")
        box.stop(evict=evict)
    cycle(box)
    assert survey(box, "/play") == expected
    assert box.info().session.origin == "restored"
    box.delete()
