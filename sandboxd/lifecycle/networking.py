"""Checking the network settings that a caller gives, and encrypting its secrets."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ..errors import InvalidRequestError, PermissionDeniedError
from ..models import Secret, Settings
from .context import Context


def check_network(ctx: Context, settings: Settings) -> None:
    if settings.network.mode != "direct":
        return
    if not ctx.config.direct_network:
        detail = "The network mode `direct` is off. An operator turns it on with SANDBOXD_DIRECT_NETWORK."
        raise PermissionDeniedError("direct_not_allowed", detail)
    if settings.secrets:
        raise InvalidRequestError("invalid_request", "`secrets` need the proxy, which `direct` does not use.")


def with_secrets(settings: dict[str, Any], secrets: dict[str, Secret]) -> Settings:
    """Those given may clash with those in force."""
    try:
        return Settings.model_validate(settings | {"secrets": secrets})
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InvalidRequestError("invalid_request", f"`secrets`: {fault}.") from None


def encrypt(ctx: Context, secrets: Mapping[str, Secret], in_force: Mapping[str, str]) -> dict[str, str]:
    """One that comes without a value keeps the one in force, but only for the same domain and header."""
    keys, values = ctx.gateway.keys, {}
    for name, rule in secrets.items():
        if not (value := rule.value or keys.decrypt(rule, in_force.get(name))):
            detail = f"The secret {name!r} needs a `value`, since it has none for that domain and header."
            raise InvalidRequestError("invalid_request", detail)
        values[name] = keys.encrypt(rule, value)
    return values
