"""Keys that each open one sandbox, for SDKs that send their API token only to create or find a sandbox.

A key is derived from a token and the sandbox's id, so nothing is stored. It ends when the token is revoked or
expires, and when the sandbox is deleted. Its holder acts as that token, on that sandbox alone.
"""

import asyncio
import hmac
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from ..access import OPERATOR_GRANT
from ..access.tokens import describe
from ..db import sandboxes, tokens
from ..errors import AtCapacityError, NotFoundError, UnauthorizedError
from ..lifecycle import Context
from ..models import OPERATOR, Grant

Purpose = Literal["use", "visit"] | tuple[Literal["terminal"], str]
"""A key to `use` a sandbox runs commands and reads files. A key to `visit` opens its previews.

A key for a `terminal` opens terminals in the session with the given id.
"""

MAX_SEARCHES = 256
KEY_FORM = re.compile(
    rf"sandboxkey_(?P<token>[0-9a-f]{{16}}|{OPERATOR})_(?P<sandbox>[0-9a-f]{{16}})_[0-9a-f]{{48}}"
)


class KeyHolder(NamedTuple):
    grant: Grant
    """The token's grant, narrowed to the sandbox."""
    name: str
    sandbox_id: str
    is_awake: bool
    """Whether this daemon has a ready session. If not, the sandbox may still run on another daemon."""


class SandboxKeys:
    def __init__(self, ctx: Context, operator_token: str) -> None:
        self._ctx, self._operator_token = ctx, operator_token
        self._searching, self._searches = asyncio.Lock(), 0

    def issue(self, token_id: str, sandbox_id: str, purpose: Purpose) -> str:
        secret = self._operator_token if token_id == OPERATOR else ""
        digest = self._ctx.gateway.keys.derive("sandbox key", str(purpose), token_id, secret, sandbox_id)
        return f"sandboxkey_{token_id}_{sandbox_id}_{digest[:24].hex()}"

    def unguessable(self, *parts: str) -> str:
        """Return 20 hex digits that are the same for the same parts, but cannot be worked out from them."""
        return self._ctx.gateway.keys.derive("name", *parts)[:10].hex()

    async def verify(self, key: str, purpose: Purpose, reference: str | None) -> KeyHolder:
        """Check a key. `reference` is the name or id of the sandbox that the call is for, if it gives one."""
        ctx, form = self._ctx, KEY_FORM.fullmatch(key)
        if not (form and hmac.compare_digest(key, self.issue(form["token"], form["sandbox"], purpose))):
            raise UnauthorizedError("unauthorized", "The sandbox's access token is missing or wrong.")
        grant = OPERATOR_GRANT if form["token"] == OPERATOR else await ctx.tokens.resume(form["token"])
        sandbox_id, session = form["sandbox"], ctx.sessions.ready(reference or "")
        if is_awake := bool(session and session.sandbox_id == sandbox_id):
            name = reference or ""
        elif (row := await ctx.db(sandboxes.by_id, sandbox_id)) and row.state != "deleted":
            name = row.name
        else:
            raise NotFoundError("sandbox_not_found", "The sandbox has been deleted.")
        if reference not in (None, name, sandbox_id) or not grant.covers(name):
            raise UnauthorizedError("unauthorized", "The access token is for another sandbox.")
        narrowed = grant.model_copy(update={"operator": False, "sandboxes": [name], "templates": []})
        return KeyHolder(narrowed, name, sandbox_id, is_awake)

    async def find(self, has_signed: Callable[[str], bool]) -> str | None:
        """Find the key to `use` a running or paused sandbox that made a signature, by trying each.

        Anyone may ask for this, so searches take turns in one thread, and only a few may wait.
        """
        if self._searches >= MAX_SEARCHES:
            raise AtCapacityError("at_capacity", "Too many signed URLs are being checked.", retry_after=1)
        self._searches += 1
        try:
            async with self._searching:
                grants = [OPERATOR_GRANT, *map(describe, await self._ctx.db(tokens.everything))]
                active = await self._ctx.db(sandboxes.with_sessions)
                pairs = ((grant.id, key) for grant in grants for key, name in active if grant.covers(name))
                keys = (self.issue(*pair, "use") for pair in pairs)
                return await asyncio.to_thread(next, filter(has_signed, keys), None)
        finally:
            self._searches -= 1
