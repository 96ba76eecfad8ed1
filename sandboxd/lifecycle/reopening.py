"""Going on after a stop that failed or was cut off."""

import logging
import secrets

from ..db import sandboxes
from ..db.tables import SandboxRow
from ..link import parse
from .context import Context
from .sessions import Session, Status, configure

log = logging.getLogger(__name__)


async def reopen(ctx: Context, row: SandboxRow, session: Session, reason: str = "stopped") -> SandboxRow:
    """A sealed guest has lost its processes. So its session ends for `reason`, and a new one begins."""
    if not parse(Status, await session.link.call("status")).sealed:
        return row if row.state == "running" else await ctx.db(sandboxes.advance, row, state="running")
    row = await ctx.db(sandboxes.replace_session, row, session_id := secrets.token_hex(8), reason)
    session.id = session_id
    log.warning("%s: a stop ended its processes but did not finish, so a new session begins", row.name)
    await configure(ctx.gateway, session.link, row, session.id)
    await session.link.call("unseal", generation=row.generation)
    return row
