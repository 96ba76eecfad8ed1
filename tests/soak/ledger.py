"""Sandboxes in which a service writes to SQLite all the time, through every stop, snapshot and fault."""

import json
import shlex

from sandboxd import NotFoundError

from .callers import SETTINGS, Caller
from .model import Violation

NAMES = ["soak-ledger-0", "soak-ledger-1"]
STEPS = {"check": 10, "stop": 2, "evict": 2, "fork": 3, "delete": 1}
# Each transaction moves money between accounts that lie on different pages, and counts itself.
WRITER = """
import os, random, sqlite3, time
if not os.path.exists("/ledger.db"):
    db = sqlite3.connect(draft := f"/draft-{time.time_ns()}.db")
    db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE accounts (balance, moves, padding)")
    db.executemany("INSERT INTO accounts VALUES (0, 0, randomblob(1000))", [()] * 500)
    db.commit()
    db.close()
    os.rename(draft, "/ledger.db")
db = sqlite3.connect("/ledger.db", timeout=60)
db.execute("PRAGMA synchronous = NORMAL")
while True:
    with db:
        for amount in (1, -1):
            change = "UPDATE accounts SET balance = balance + ?, moves = moves + 1 WHERE rowid = ?"
            db.execute(change, (amount, random.randint(1, 500)))
    time.sleep(0.005)
"""
AUDITOR = """
import json, os, sqlite3
found = ["ok", 0, 0]
if os.path.exists("/ledger.db"):
    db = sqlite3.connect("/ledger.db", timeout=60)
    [[found[0]]] = db.execute("PRAGMA integrity_check(1)")
    [found[1:]] = db.execute("SELECT sum(balance), sum(moves) / 2 FROM accounts")
print(json.dumps(found))
"""


class LedgerCaller(Caller):
    """Its models only say whether a sandbox exists. A ledger must be whole, and keep all that was seen."""

    def __init__(self, client, image, seed):
        super().__init__(client, NAMES, [image], seed)
        self.transactions = dict.fromkeys(NAMES, 0)

    def _next_step(self, model):
        if not model.is_certain or model.state is None:
            return super()._next_step(model)
        return self._random.choices(list(STEPS), STEPS.values())[0]

    def create(self, model):
        self.transactions[model.name] = 0
        services = {"writer": {"command": shlex.join(["python3", "-c", WRITER]), "user": "root"}}
        with model.becoming({}):
            self._client.sandbox(model.name, image=self._images[0], services=services, **SETTINGS)

    def check(self, model):
        try:
            found = self._run(model, ["python3", "-c", AUDITOR], user="root")
        except NotFoundError:
            return model.observe(None)
        integrity, balance, count = json.loads(found)
        if integrity != "ok" or balance:
            raise Violation(f"its ledger is broken: {integrity}, with a balance of {balance}")
        if count < (seen := self.transactions[model.name]):
            raise Violation(f"its ledger has {count} transactions, and had {seen}")
        self.transactions[model.name] = count
        return model.observe({})

    def fork(self, model):
        for other in self.models:
            if other.possible == [None]:
                self.transactions[other.name] = self.transactions[model.name]
        return super().fork(model)
