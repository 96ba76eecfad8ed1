"""The log of where sandboxes connected."""

from ..db import Database, connections
from ..db.batches import BatchWriter
from ..db.tables import now


class ConnectionLog(BatchWriter):
    def __init__(self, db: Database) -> None:
        super().__init__(lambda batch: db(connections.add, batch), connections.LIMIT)

    def add(self, sandbox_id: str, **entry: object) -> None:
        self.queue(sandbox_id, entry | {"at": now()})
