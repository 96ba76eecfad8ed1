"""The parts of the network that all sandboxes share."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import cached_property

from anyio.abc import ByteStream

from ..config import Config
from ..db import Database, connections
from ..db.batches import BatchWriter
from ..db.tables import now
from .authority import Authority
from .dialer import Dialer
from .keys import Keys
from .previews import Previews


class ConnectionLog(BatchWriter):
    """The log of where sandboxes connected."""

    def __init__(self, db: Database) -> None:
        super().__init__(lambda batch: db(connections.add, batch), connections.LIMIT)

    def add(self, sandbox_id: str, **entry: object) -> None:
        self.queue(sandbox_id, entry | {"at": now()})


class Gateway:
    """Holds the daemon's keys, dialer, connection log, previews and certificate authority."""

    connect_peer: Callable[[str, int], AbstractAsyncContextManager[ByteStream]]
    """Connects to a port of the sandbox with an id. The daemon sets this from the service layer."""

    def __init__(self, config: Config, db: Database, secret_key: str, port: int) -> None:
        self.keys = Keys(secret_key)
        self.allowed_private = config.egress_allow_private
        self.dialer = Dialer(config)
        self.log = ConnectionLog(db)
        self.previews = Previews(config.preview_url or f"http://*.localhost:{port}", self.keys)

    @cached_property
    def authority(self) -> Authority:
        return Authority(self.keys)
