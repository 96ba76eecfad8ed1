"""Reading a sandbox's settings, checking them against the operator's limits, and encrypting its secrets.

A value that a caller gives is refused if it is over a cap. A default, or a value that a fork inherits, is
lowered to the cap instead.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ..config import Config
from ..db.tables import SandboxRow
from ..errors import InvalidRequestError, PermissionDeniedError
from ..models import Changes, Secret, Settings
from ..network.keys import Keys
from ..runtimes import BUILT_IN_PREFIX, Limits

# A single `*` stops at a slash, or `debian:*` would allow the registry in `debian:5000/other`.
WILDCARDS = {"**": ".*", "*": "[^/]*"}


def settings_of(row: SandboxRow) -> Settings:
    return Settings.model_validate(row.settings)


def limits_of(settings: Settings) -> Limits:
    return Limits(settings.cpus, settings.memory_mb)


def default_limits(config: Config) -> Limits:
    return limits_of(lower_to_caps(config, Settings()))


def lower_to_caps(config: Config, settings: Settings) -> Settings:
    return settings.model_copy(update=_exceeded_caps(config, settings))


def check_caps(config: Config, requested: Changes) -> None:
    for setting, cap in _exceeded_caps(config, requested).items():
        if setting in requested.model_fields_set:
            detail = f"`{setting}` may be at most {cap:.10g} here. That is the daemon's SANDBOXD_MAX_"
            raise PermissionDeniedError("over_cap", f"{detail}{setting.upper()}.")


def check_image(config: Config, built_in_image: str, image: str | None) -> None:
    if not (image and (allowed := config.allowed_images)):
        return
    # The built-in image gets a new tag when its Dockerfile changes, and older sandboxes must still fork.
    default = config.image or built_in_image.rpartition(":")[0] + ":*"
    if not any(_matches(pattern, image) for pattern in (default, f"{BUILT_IN_PREFIX}*", *allowed)):
        raise PermissionDeniedError(
            "image_not_allowed",
            f"The image {image!r} is not allowed here. Besides its default, the daemon's "
            f"SANDBOXD_ALLOWED_IMAGES has {', '.join(allowed)}.",
        )


def check_network(config: Config, settings: Settings) -> None:
    if settings.network.mode != "direct":
        return
    if not config.direct_network:
        detail = "The network mode `direct` is off. An operator turns it on with SANDBOXD_DIRECT_NETWORK."
        raise PermissionDeniedError("direct_not_allowed", detail)
    if settings.secrets:
        raise InvalidRequestError("invalid_request", "`secrets` need the proxy, which `direct` does not use.")


def with_secrets(settings: dict[str, Any], secrets: dict[str, Secret]) -> Settings:
    """Validate settings with a merged set of secrets, in which new and existing ones may conflict."""
    try:
        return Settings.model_validate(settings | {"secrets": secrets})
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InvalidRequestError("invalid_request", f"`secrets`: {fault}.") from None


def encrypt_secrets(keys: Keys, secrets: Mapping[str, Secret], current: Mapping[str, str]) -> dict[str, str]:
    """Encrypt each value. A secret without a value keeps its current one if its domain and header do."""
    values = {}
    for name, rule in secrets.items():
        if not (value := rule.value or keys.decrypt(rule, current.get(name))):
            detail = f"The secret {name!r} needs a `value`, since it has none for that domain and header."
            raise InvalidRequestError("invalid_request", detail)
        values[name] = keys.encrypt(rule, value)
    return values


def _exceeded_caps(config: Config, settings: Changes) -> dict[str, float]:
    caps = {"cpus": config.max_cpus, "memory_mb": config.max_memory_mb, "disk_mb": config.max_disk_mb}
    return {
        setting: cap
        for setting, cap in caps.items()
        if cap and ((value := getattr(settings, setting)) is None or value > cap)
    }


def _matches(pattern: str, image: str) -> bool:
    parts = re.split(r"(\*\*?)", pattern)
    return bool(re.fullmatch("".join(WILDCARDS.get(part) or re.escape(part) for part in parts), image))
