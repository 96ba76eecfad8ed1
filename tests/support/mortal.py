"""A daemon that kills itself before the Nth step that changes anything, and is born again at once.

It is armed by writing N to the file `fuse` in its directory. At death it renames that to `died`.
"""

import functools
import os
import signal
import threading
from pathlib import Path

from sqlalchemy import Engine, event

from sandboxd import daemon
from sandboxd.config import Config
from sandboxd.guest.protocol.wire import Channel, Peer
from sandboxd.runtimes.docker import DockerRuntime
from sandboxd.snapshots.stores.folder import FolderStore
from sandboxd.snapshots.stores.s3 import S3Store

FUSE, counting = Path("fuse"), threading.Lock()


def step(name):
    with counting:
        if FUSE.exists():
            if left := int(FUSE.read_text()):
                return FUSE.write_text(str(left - 1))
            FUSE.write_text(name)
            FUSE.rename("died")
            os.kill(os.getpid(), signal.SIGKILL)
    return None


def counted(owner, name):
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(self, *args, **kwargs):
        step(f"{owner.__name__}.{name} {args!r:.50}")
        return original(self, *args, **kwargs)

    setattr(owner, name, method)


@event.listens_for(Engine, "before_cursor_execute")
def _note_write(connection, cursor, statement, *_):
    if statement.startswith(("INSERT", "UPDATE", "DELETE")):
        connection.info["wrote"] = statement[:30]


@event.listens_for(Engine, "commit")
def _commit(connection):
    if statement := connection.info.pop("wrote", None):
        step(statement)


for owner, names in {
    FolderStore: "put delete",
    S3Store: "put delete",
    DockerRuntime: "create start stop remove",
    Peer: "open",
    Channel: "end",
}.items():
    for name in names.split():
        counted(owner, name)

while child := os.fork():  # after the imports, which take longer than the rest of a start
    Path("pid").write_text(str(child))
    os.waitpid(child, 0)
daemon.serve(Config())
