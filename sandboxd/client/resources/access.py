"""The client's methods for tokens and the audit trail. All but `whoami` need the daemon's own token."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Unpack

from ... import models
from ...names import check_name
from ..methods import call, json_request, no_content, paged, parse_as
from ..transport import Call, Request


class AccessMethods:
    @call
    def whoami(self) -> Call[models.Grant]:
        """Return what this client's token grants."""
        return Call(Request("GET", "/whoami"), parse_as(models.Grant))

    @call
    def create_token(
        self,
        name: str,
        *,
        sandboxes: Sequence[str] = ("*",),
        read_only: bool = False,
        expires_in: float | None = None,
        **allowance: Unpack[models.TokenArguments],
    ) -> Call[models.NewToken]:
        """Create a limited token. Its value is in the result's `token`, and is never shown again.

        `sandboxes` are names, or patterns such as `ci-*`. `expires_in` is in seconds, and None means never.
        """
        body = {"name": name, "sandboxes": sandboxes, "read_only": read_only, "expires_in": expires_in}
        return Call(
            json_request("POST", "/tokens", {**body, **allowance}, idempotent=False),
            parse_as(models.NewToken),
        )

    @paged
    def tokens(self) -> Call[models.Page[models.TokenInfo]]:
        """Iterate over the tokens, including expired ones, newest first."""
        return Call(Request("GET", "/tokens"), parse_as(models.Page[models.TokenInfo]))

    @call
    def token(self, name: str) -> Call[models.TokenInfo]:
        """Return what the token with this name grants, without its value."""
        return Call(Request("GET", _token_path(name)), parse_as(models.TokenInfo))

    @call
    def expire_token(self, name: str, *, expires_in: float | None = 0) -> Call[models.TokenInfo]:
        """Expire a token now, after `expires_in` seconds, or never if that is None.

        This can also give an expired token more time.
        """
        return Call(
            json_request("PATCH", _token_path(name), {"expires_in": expires_in}), parse_as(models.TokenInfo)
        )

    @call
    def update_token(self, name: str, **allowance: Unpack[models.TokenArguments]) -> Call[models.TokenInfo]:
        """Change the templates that a token may use, or its caps."""
        return Call(json_request("PATCH", _token_path(name), allowance), parse_as(models.TokenInfo))

    @call
    def revoke_token(self, name: str) -> Call[None]:
        """Revoke a token permanently. Its open streams and its sign-ins end too."""
        return Call(Request("DELETE", _token_path(name), idempotent=False), no_content)

    @paged
    def audit(
        self,
        *,
        sandbox: str | None = None,
        token: str | None = None,
        action: str | None = None,
        since: datetime | None = None,
    ) -> Call[models.Page[models.AuditEntry]]:
        """Iterate over who changed what, newest first. A `since` without a time zone is local time."""
        start = since and since.astimezone().isoformat()
        params = {"sandbox": sandbox, "token": token, "action": action, "since": start}
        return Call(Request("GET", "/audit", params), parse_as(models.Page[models.AuditEntry]))


def _token_path(name: str) -> str:
    return "/tokens/" + check_name(name, "token's name")
