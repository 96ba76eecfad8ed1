"""The soak's course: use with every fault, use by one daemon that is measured, and a last accounting."""

import random
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress

from sandboxd import Client, NotFoundError
from tests.support import images
from tests.support.daemon import wait_for

from . import leaks
from .callers import Caller
from .ledger import LedgerCaller
from .model import Violation
from .rig import DAEMON_FAULTS, OTHER_FAULTS

NAMES = [f"soak-{number:02}" for number in range(30)]
CALLERS = 3
KILLING, WARMING, MEASURING = 0.4, 0.2, 0.4  # shares of the time
TIMEOUT = 120


class Soak:
    def __init__(self, rig, seed):
        self.figures, self.faults = {}, Counter()
        self._rig, self._random = rig, random.Random(seed)
        # With one retry, some faults are ridden out under the same command id, and others reach the model.
        self._client = Client(rig.daemon.url, rig.daemon.token, retries=1)
        self.callers = [
            Caller(self._client, NAMES[at::CALLERS], rig.images, f"{seed}-{at}") for at in range(CALLERS)
        ]
        self.callers.append(LedgerCaller(self._client, images.default(), f"{seed}-ledger"))

    def run(self, seconds):
        self._use(seconds * KILLING, DAEMON_FAULTS + OTHER_FAULTS)
        self._use(seconds * WARMING, OTHER_FAULTS)
        before, first = self._rest()
        self._use(seconds * MEASURING, OTHER_FAULTS)
        after, last = self._rest()
        self.figures["memory"] = f"{first:.0f} MB, then {last:.0f} MB"
        self.figures["descriptors"] = ", ".join(
            f"{before[kind]} then {after[kind]} {kind}" for kind in before
        )

        self._read_everything_back()
        self._delete_everything()
        if leaked := leaks.leaked_descriptors(before, after):
            raise Violation(f"The daemon's descriptors leak: {', '.join(leaked)}")
        if last > first + leaks.MORE_MEMORY_MB:
            raise Violation(f"The daemon's memory grew from {first:.0f} MB to {last:.0f} MB")
        if "Traceback" in self._rig.daemon.log:
            raise Violation("The daemon's log has a traceback")

    def _use(self, seconds, faults):
        print(f"{seconds:.0f} s of use, with {', '.join(sorted(set(faults)))}", flush=True)
        over = threading.Event()

        def watch():
            over.wait(seconds)
            over.set()

        def harm():
            while True:
                shuffled = self._random.sample(faults, len(faults))
                for fault in sorted(
                    shuffled, key=self.faults.__contains__
                ):  # new ones first, for a short run
                    if over.wait(self._random.uniform(2, 7)):
                        return
                    self.faults[fault] += getattr(self._rig, fault)(self._random) is not False

        jobs = [watch, harm, *(lambda caller=caller: caller.run(over) for caller in self.callers)]
        _together(jobs, seconds + TIMEOUT, over)
        if self._rig.daemon.process.poll() is not None:
            raise Violation("The daemon exited")

    def _rest(self):
        """Stops every sandbox, and measures the descriptors and memory that the daemon still holds."""
        self._for_each("stop")
        return leaks.at_rest(self._rig.daemon.process.pid)

    def _read_everything_back(self):
        print("Restoring every sandbox from the store", flush=True)
        self._for_each("evict", "check", "check_snapshots")
        models = [model for caller in self.callers for model in caller.models if model.state is not None]
        listed, expected = {info.name for info in self._client.sandboxes()}, {model.name for model in models}
        if listed != expected:
            raise Violation(f"The list of sandboxes is wrong about {sorted(listed ^ expected)}")
        if not (report := self._client.verify_store()).ok:
            raise Violation(f"The store is damaged: {report}")
        files, snapshots = (sum(len(getattr(m, part)) for m in models) for part in ("state", "snapshots"))
        self.figures["read back"] = f"{len(models)} sandboxes, {files} files, {snapshots} snapshots"
        self.figures["ledger"] = f"{max(self.callers[-1].transactions.values())} transactions"

    def _delete_everything(self):
        self._rig.containers()
        self._for_each("delete")
        for template in list(self._client.templates()):
            with suppress(NotFoundError):  # a built-in one
                self._client.delete_template(template.name)
        with suppress(AssertionError):
            wait_for(lambda: not leaks.strays(self._rig), timeout=20)
        left = leaks.strays(self._rig) + [f"snapshot {info.id}" for info in self._client.snapshots()]
        self.figures["left over"] = f"{len(left)} containers, volumes and snapshots"
        if left:
            raise Violation(f"Left over after every sandbox was deleted: {', '.join(left)}")

    def _for_each(self, *steps):
        """With no fault under way, every call must soon succeed."""

        def insist(caller, step, model):
            deadline = time.monotonic() + 30
            while not caller.attempt(step, model):
                if time.monotonic() > deadline:
                    raise Violation(f"{step} of {model.name} keeps failing, with no fault to explain it")
                time.sleep(0.5)

        def visit(caller):
            for model in caller.models:
                if not model.is_certain:
                    insist(caller, "check", model)
                for step in steps if model.state is not None else ():
                    insist(caller, step, model)

        _together(
            [lambda caller=caller: visit(caller) for caller in self.callers], TIMEOUT, threading.Event()
        )


def _together(jobs, seconds, over):
    """The first failure sets `over`. Unlike an executor's threads, one that hangs cannot keep us alive."""
    failures = []

    def work(job):
        try:
            job()
        except Exception as error:
            failures.append(str(error) if isinstance(error, Violation) else traceback.format_exc())
            over.set()

    threads = [threading.Thread(target=work, args=(job,), daemon=True) for job in jobs]
    deadline = time.monotonic() + seconds
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
    except SystemExit:
        over.set()
        for thread in threads:  # or a fault could start a daemon after the clean-up
            thread.join(15)
        raise
    if failures or any(thread.is_alive() for thread in threads):
        raise Violation("\n".join(failures) or "A call hangs")
