"""Creating, verifying and revoking limited tokens.

Tokens in use are cached, so that a call costs no query. The cache is refreshed every second, which is how a
daemon learns that another daemon has revoked a token.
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
from ..models import OPERATOR, Grant, NewToken, TokenChanges, TokenInfo, TokenRequest

TOKEN_FORM = re.compile(r"sandboxd_(?P<id>[0-9a-f]{16})_[0-9a-f]{48}")
REFRESH_SECONDS = 1
UNUSED_SECONDS = 60

OPERATOR_GRANT = Grant(
    id=OPERATOR,
    name=OPERATOR,
    operator=True,
    sandboxes=["*"],
    templates=["*"],
    read_only=False,
    expires_at=None,
)


@dataclass
class _CachedToken:
    info: TokenInfo
    digest: str
    used: float = field(default_factory=time.monotonic)
    calls: set[asyncio.Timeout] = field(default_factory=set)

    def deadline(self) -> float | None:
        """Return the token's expiry on the event loop's clock."""
        if not (expiry := self.info.expires_at):
            return None
        return asyncio.get_running_loop().time() + (expiry - now()).total_seconds()


class Tokens:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._cache: dict[str, _CachedToken] = {}
        self._reading = asyncio.Lock()  # or a row read just before a revocation could be cached after it

    async def create(self, request: TokenRequest) -> NewToken:
        token_id = secrets.token_hex(8)
        value = f"sandboxd_{token_id}_{secrets.token_hex(24)}"
        rights = request.model_dump(exclude={"expires_in"})
        row = TokenRow(id=token_id, digest=_digest(value), expires_at=_after(request.expires_in), **rights)
        return NewToken(**dict(describe(await self._db(tokens.add, row))), token=value)

    async def change(self, name: str, changes: TokenChanges) -> TokenInfo:
        values = changes.given()
        if "expires_in" in values:
            values["expires_at"] = _after(values.pop("expires_in"))
        row = await self._db(tokens.change, name, values)
        async with self._reading:
            self._update_cache(row.id, row)
        return describe(row)

    async def revoke(self, name: str) -> TokenInfo:
        row = await self._db(tokens.drop, name)
        async with self._reading:
            self._update_cache(row.id, None)
        return describe(row)

    async def verify(self, value: str) -> TokenInfo:
        form = TOKEN_FORM.fullmatch(value)
        token = await self._find(form["id"]) if form else None
        matches = token and hmac.compare_digest(token.digest, _digest(value))
        return _require_valid(token if matches else None).info

    async def resume(self, token_id: str) -> TokenInfo:
        """Check a token by its id, for a browser that has signed in with that token."""
        return _require_valid(await self._find(token_id)).info

    @asynccontextmanager
    async def while_valid(self, token_id: str) -> AsyncIterator[None]:
        """Cancel the block and raise UnauthorizedError if the token expires or is revoked."""
        if token_id == OPERATOR:
            yield
            return
        token = _require_valid(await self._find(token_id))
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

    async def refresh_forever(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            recent = time.monotonic() - UNUSED_SECONDS
            self._cache = {key: tok for key, tok in self._cache.items() if tok.calls or tok.used > recent}
            if ids := list(self._cache):
                async with self._reading:
                    with suppress(UnavailableError):  # with peers, this daemon then loses its lease and exits
                        rows = await self._db(tokens.by_ids, ids)
                        for token_id in ids:
                            self._update_cache(token_id, rows.get(token_id))

    async def _find(self, token_id: str) -> _CachedToken | None:
        if token_id not in self._cache:
            async with self._reading:
                if token_id not in self._cache:
                    for row in (await self._db(tokens.by_ids, [token_id])).values():
                        self._cache[row.id] = _CachedToken(describe(row), row.digest)
        if token := self._cache.get(token_id):
            token.used = time.monotonic()
        return token

    def _update_cache(self, token_id: str, row: TokenRow | None) -> None:
        if not (token := self._cache.get(token_id)) or (row and describe(row) == token.info):
            return
        if row:
            token.info = describe(row)
        else:
            del self._cache[token_id]
        for call in token.calls:
            if not call.expired():
                call.reschedule(token.deadline() if row else 0)


def describe(row: TokenRow) -> TokenInfo:
    return TokenInfo.model_validate(row, from_attributes=True)


def _require_valid(token: _CachedToken | None) -> _CachedToken:
    if not token:
        raise UnauthorizedError("unauthorized", "The token is wrong, or was revoked.")
    if (expiry := token.info.expires_at) and expiry <= now():
        detail = f"The token {token.info.name!r} expired at {expiry:%F %T} UTC. Ask the operator for another."
        raise UnauthorizedError("unauthorized", detail)
    return token


def _digest(value: str) -> str:
    """Hash a token. It has 192 random bits, so a slow hash would add no safety."""
    return hashlib.sha256(value.encode()).hexdigest()


def _after(seconds: float | None) -> datetime | None:
    return None if seconds is None else now() + timedelta(seconds=seconds)
