"""The program that a `TamperedDaemon` runs: the real daemon, with hooks that inject faults."""

import asyncio
import functools
import inspect
import json
import os
import sys
import time
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from docker import APIClient

from sandboxd.cli import main
from sandboxd.db import Database, tables
from sandboxd.db.lease import Lease
from sandboxd.errors import UnavailableError
from sandboxd.lifecycle import context
from sandboxd.lifecycle.sessions import Sessions
from sandboxd.link import Link
from sandboxd.runtimes.docker import DockerRuntime
from sandboxd.snapshots.repository import Repository
from sandboxd.snapshots.shared_gc_barrier import SharedGcBarrier

STEPS = {
    APIClient: "start",
    context.Context: "ping_store",
    Database: "__call__",
    DockerRuntime: "containers start stop remove",
    Lease: "announce",
    Link: "call",
    Repository: "save",
    Sessions: "with_lock",
    SharedGcBarrier: "rotate_lock",
}
STORE = os.path.join(os.environ["SANDBOXD_DATA_DIR"], "store")


def told(name):
    with suppress(FileNotFoundError):
        return Path(name).read_text()
    return None


class MovedClock(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(seconds=float(told("clock") or 0))


def hang_on_store(path):
    while str(path).startswith(STORE) and told("hanging") is not None:
        time.sleep(0.05)


def hanging(call):
    """For the system calls that raise no audit event."""
    return lambda path, *args, **kwargs: hang_on_store(path) or call(path, *args, **kwargs)


def audit(event, arguments):
    if arguments and (event == "open" or event.startswith("os.")):
        hang_on_store(arguments[0])


@contextmanager
def tampering(step, arguments):
    """Yields a function that says whether the step must still wait."""
    order = told(step)
    action, naming = json.loads(order) if order else (None, "")
    if not action or naming not in repr(arguments):
        yield lambda: False
        return
    with open(f"{step}.calls", "a", buffering=1) as record:
        print("reached", file=record)
        try:
            if action != "fail":
                yield lambda: action == "wait" and told(step) == order and told(f"{step}.open") is None
            if action.startswith("fail"):
                raise UnavailableError("store_unavailable", f"The test made {step} fail.")
        finally:
            print("done", file=record)


def tampered(step, original):
    @functools.wraps(original)
    def blocking(*args, **kwargs):
        with tampering(step, (args, kwargs)) as must_wait:
            while must_wait():
                time.sleep(0.02)
            return original(*args, **kwargs)

    @functools.wraps(original)
    async def awaited(*args, **kwargs):
        with tampering(step, (args, kwargs)) as must_wait:
            while must_wait():
                await asyncio.sleep(0.02)
            return await original(*args, **kwargs)

    return awaited if inspect.iscoroutinefunction(original) else blocking


async def ping_store(ctx, ping=context.Context.ping_store):
    context.STORE_TIMEOUT = float(told("hanging") or 30)
    await ping(ctx)


context.Context.ping_store = ping_store
for owner, names in STEPS.items():
    for name in names.split():
        step = f"{owner.__name__.rpartition('.')[2]}.{name}"
        setattr(owner, name, tampered(step, getattr(owner, name)))
tables.datetime = MovedClock
os.stat, os.statvfs = hanging(os.stat), hanging(os.statvfs)
sys.addaudithook(audit)
sys.argv[1:] = ["serve"]
main()
