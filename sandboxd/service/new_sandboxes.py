"""Working out what a new sandbox begins with.

Its settings are layered: the built-in defaults, the operator's defaults, its template's, and the caller's.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..db import index, snapshots, templates
from ..db.database import Transaction
from ..db.tables import SnapshotRow, TemplateRow
from ..errors import ConflictError, InvalidRequestError, PermissionDeniedError
from ..lifecycle import Context, deadlines
from ..lifecycle.settings import check_caps, check_image, lower_to_caps, settings_of, with_secrets
from ..models import DeadlineRequest, ExposeRequest, Settings
from ..network.previews import new_exposure
from . import references
from .caller import Caller

MERGED_BY_KEY = ("env", "labels")


class Plan(NamedTuple):
    settings: Settings
    template: TemplateRow | None
    notices: list[str]


class Extras(NamedTuple):
    """What a new sandbox gets besides its settings. Unlike those, forks and templates do not inherit it."""

    deadline: DeadlineRequest | None = None
    ports: Mapping[int, ExposeRequest] | None = None
    """The ports to expose. Port 0 stands for all."""

    def columns(self, caller: Caller) -> dict[str, object]:
        columns: dict[str, object] = {"created_by": caller.token_name}
        if self.ports:
            columns["ports"] = {
                str(port): new_exposure() | how.model_dump() for port, how in self.ports.items()
            }
        return columns | (deadlines.waiting(self.deadline) if self.deadline else {})


NO_EXTRAS = Extras()


async def plan(caller: Caller, ctx: Context, given: Settings) -> Plan:
    """Check a request for a new sandbox, and complete its settings."""
    if given.template and given.from_snapshot:
        raise InvalidRequestError("invalid_request", "Give either `template` or `from_snapshot`.")
    check_caps(ctx.config, given)
    defaults, template = await ctx.db(_lower_layers, given.template)
    is_built_in = not template and given.template in ctx.runtime.built_in_images
    if given.template and not is_built_in:
        caller.authorize_template(given.template)
        template = template or await ctx.db(templates.get, given.template)
    layers = layered(defaults, template.settings if template else {}, given.given())
    settings, notices = lower_to_caps(ctx.config, with_secrets(layers, given.secrets)), []
    if given.template and is_built_in:
        if given.image:
            raise InvalidRequestError(
                "invalid_request", "A template brings its own image. Leave out `image`."
            )
        settings = settings.model_copy(update={"image": (await ctx.built_ins.get(given.template)).name})
    elif template:
        await _check_same_image(ctx, given.image, template.image, "template")
        if missing := ", ".join(sorted(template.settings.get("secrets", {}).keys() - given.secrets.keys())):
            notices.append(f"A template holds no values of secrets, so the sandbox lacks these: {missing}.")
    elif given.from_snapshot:
        source = await references.resolve(caller, given.from_snapshot)
        await _check_same_image(ctx, given.image, source.image, "snapshot")
        check_image(ctx.config, ctx.runtime.default_image, source.image["name"])
        settings = settings.model_copy(update={"from_snapshot": source.id})
        if "network" not in given.model_fields_set:
            notices += await _network_notices(ctx, source, settings)
    elif given.image:
        await check_may_use_image(caller, ctx, given.image)
    return Plan(settings, template, notices)


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Combine settings, of which later ones win. Variables and labels are combined key by key."""
    settings: dict[str, Any] = {}
    for layer in layers:
        settings |= {
            **layer,
            **{key: settings.get(key, {}) | layer[key] for key in MERGED_BY_KEY if key in layer},
        }
    return settings


async def check_may_use_image(caller: Caller, ctx: Context, reference: str) -> None:
    """Check the operator's list of allowed images. A limited token also may not name a template's image."""
    check_image(ctx.config, ctx.runtime.default_image, reference)
    if not caller.grant.operator and (await ctx.runtime.pull_image(reference)).is_template:
        raise PermissionDeniedError(
            "image_not_allowed", "That image is a template's. Use the template instead."
        )


def _lower_layers(db: Transaction, template: str | None) -> tuple[dict[str, Any], TemplateRow | None]:
    return index.defaults(db), templates.find(db, template) if template else None


async def _check_same_image(ctx: Context, given: str | None, image: dict[str, Any], source: str) -> None:
    """Refuse an `image` that the files are not from. The same name is not enough, since its tag may move."""
    if given is None:
        return
    if given != image["name"]:
        raise InvalidRequestError("invalid_request", f"A {source} brings its own image. Leave out `image`.")
    if (current := await ctx.runtime.find_image(given)) and current.id != image["id"]:
        raise ConflictError(
            "image_moved",
            f"The {source} has the files of an older {given}. Create the sandbox without `image`, and then "
            "upgrade it to get the current one.",
        )


async def _network_notices(ctx: Context, source: SnapshotRow, settings: Settings) -> list[str]:
    old, new = settings_of(await ctx.db(snapshots.sandbox_of, source.id)).network, settings.network
    if old.mode not in ("allowlist", "none") or (old.mode, old.allow) == (new.mode, new.allow):
        return []
    return [
        f"A snapshot holds no settings. {source.sandbox!r} has the network mode `{old.mode}`, but the new "
        f"sandbox has the default network, in the mode `{new.mode}`. A fork or a template keeps the settings."
    ]
