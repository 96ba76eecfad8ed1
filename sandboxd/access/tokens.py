"""Making tokens, knowing them again, and ending their calls when they end.

Those in use are kept in memory, so that a call costs no query. They are read again every second, which is how
one daemon learns what another has revoked.
"""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ..db import Database, tokens
from ..db.tables import TokenRow, now
from ..errors import UnauthorizedError, UnavailableError
from ..models import NewToken, TokenInfo, TokenRequest

TOKEN_FORM = re.compile(r"sandboxd_(?P<id>[0-9a-f]{16})_[0-9a-f]{48}")
REREAD_SECONDS = 1
UNUSED_SECONDS = 60


@dataclass
class _InUse:
    info: TokenInfo
    digest: str
    used: float = field(default_factory=time.monotonic)
    calls: set[asyncio.Timeout] = field(default_factory=set)

    def deadline(self) -> float | None:
        """On the event loop's clock."""
        if not (expiry := self.info.expires_at):
            return None
        return asyncio.get_running_loop().time() + (expiry - now()).total_seconds()


class Tokens:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._in_use: dict[str, _InUse] = {}
        self._reading = asyncio.Lock()  # or a row read just before a revocation could be kept after it

    async def create(self, request: TokenRequest) -> NewToken:
        token_id = secrets.token_hex(8)
        value = f"sandboxd_{token_id}_{secrets.token_hex(24)}"
        row = TokenRow(id=token_id, digest=_digest(value), expires_at=_after(request.expires_in))
        row.name, row.sandboxes, row.read_only = request.name, request.sandboxes, request.read_only
        return NewToken(**dict(describe(await self._db(tokens.add, row))), token=value)

    async def expire(self, name: str, seconds: float | None) -> TokenInfo:
        row = await self._db(tokens.set_expiry, name, _after(seconds))
        async with self._reading:
            self._follow(row.id, row)
        return describe(row)

    async def revoke(self, name: str) -> TokenInfo:
        row = await self._db(tokens.drop, name)
        async with self._reading:
            self._follow(row.id, None)
        return describe(row)

    async def verify(self, value: str) -> TokenInfo:
        form = TOKEN_FORM.fullmatch(value)
        token = await self._find(form["id"]) if form else None
        return _good(token if token and hmac.compare_digest(token.digest, _digest(value)) else None).info

    async def resume(self, token_id: str) -> TokenInfo:
        """For one who has shown the token before."""
        return _good(await self._find(token_id)).info

    @asynccontextmanager
    async def lasting(self, token_id: str) -> AsyncIterator[None]:
        """Cuts its block short, with UnauthorizedError, when the token expires or is revoked."""
        token = _good(await self._find(token_id))
        try:
            async with asyncio.timeout_at(token.deadline()) as call:
                token.calls.add(call)
                try:
                    yield
                finally:
                    token.calls.remove(call)
        except TimeoutError as error:
            if not call.expired():
                raise
            detail = f"The token {token.info.name!r} expired or was revoked during the call."
            raise UnauthorizedError("unauthorized", detail) from error

    async def reread_forever(self) -> None:
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            recent = time.monotonic() - UNUSED_SECONDS
            self._in_use = {
                key: each for key, each in self._in_use.items() if each.calls or each.used > recent
            }
            if ids := list(self._in_use):
                async with self._reading:
                    with suppress(UnavailableError):  # one of several daemons then loses its lease, and ends
                        rows = await self._db(tokens.by_ids, ids)
                        for token_id in ids:
                            self._follow(token_id, rows.get(token_id))

    async def _find(self, token_id: str) -> _InUse | None:
        if token_id not in self._in_use:
            async with self._reading:
                if token_id not in self._in_use:
                    for row in (await self._db(tokens.by_ids, [token_id])).values():
                        self._in_use[row.id] = _InUse(describe(row), row.digest)
        if token := self._in_use.get(token_id):
            token.used = time.monotonic()
        return token

    def _follow(self, token_id: str, row: TokenRow | None) -> None:
        if not (token := self._in_use.get(token_id)) or (row and row.expires_at == token.info.expires_at):
            return
        if row:
            token.info = describe(row)
        else:
            del self._in_use[token_id]
        for call in token.calls:
            if not call.expired():
                call.reschedule(token.deadline() if row else 0)


def describe(row: TokenRow) -> TokenInfo:
    return TokenInfo.model_validate(row, from_attributes=True)


def _good(token: _InUse | None) -> _InUse:
    if not token:
        raise UnauthorizedError("unauthorized", "The token is wrong, or was revoked.")
    if (expiry := token.info.expires_at) and expiry <= now():
        detail = f"The token {token.info.name!r} expired at {expiry:%F %T} UTC. Ask the operator for another."
        raise UnauthorizedError("unauthorized", detail)
    return token


def _digest(value: str) -> str:
    """With 192 random bits behind it, a slow hash would add nothing."""
    return hashlib.sha256(value.encode()).hexdigest()


def _after(seconds: float | None) -> datetime | None:
    return None if seconds is None else now() + timedelta(seconds=seconds)
