"""The operator's limits on images and resources.

What a caller asks for beyond a cap is refused. What it would only get by default, or from a fork's original,
is lowered to the cap.
"""

import re

from ..errors import PermissionDeniedError
from ..models import Changes, Settings
from ..runtimes import Limits
from .context import Context
from .sessions import limits_of

WILDCARDS = {"**": ".*", "*": "[^/]*"}  # or `debian:*` would let in the registry in `debian:5000/other`


def check_resources(ctx: Context, asked: Changes) -> None:
    for setting, cap in _exceeded(ctx, asked).items():
        if setting in asked.model_fields_set:
            detail = f"`{setting}` may be at most {cap:.10g} here. That is the daemon's SANDBOXD_MAX_"
            raise PermissionDeniedError("over_cap", f"{detail}{setting.upper()}.")


def lowered(ctx: Context, settings: Settings) -> Settings:
    return settings.model_copy(update=_exceeded(ctx, settings))


def default_limits(ctx: Context) -> Limits:
    return limits_of(lowered(ctx, Settings()))


def check_image(ctx: Context, image: str | None) -> None:
    if not (image and (allowed := ctx.config.allowed_images)):
        return
    # The built-in image gets a new tag when its recipe changes, and older sandboxes must still fork.
    default = ctx.config.image or ctx.runtime.default_image.rpartition(":")[0] + ":*"
    if not any(_matches(pattern, image) for pattern in (default, *allowed)):
        raise PermissionDeniedError(
            "image_not_allowed",
            f"The image {image!r} is not allowed here. Besides its default, the daemon's "
            f"SANDBOXD_ALLOWED_IMAGES has {', '.join(allowed)}.",
        )


def _exceeded(ctx: Context, settings: Changes) -> dict[str, float]:
    config = ctx.config
    caps = {"cpus": config.max_cpus, "memory_mb": config.max_memory_mb, "disk_mb": config.max_disk_mb}
    return {
        setting: cap
        for setting, cap in caps.items()
        if cap and ((value := getattr(settings, setting)) is None or value > cap)
    }


def _matches(pattern: str, image: str) -> bool:
    parts = re.split(r"(\*\*?)", pattern)
    return bool(re.fullmatch("".join(WILDCARDS.get(part) or re.escape(part) for part in parts), image))
