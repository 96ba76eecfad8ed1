"""Translating the options that both SDKs have: names, templates, labels, and rules that add headers."""

import asyncio
import base64
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

from ...errors import InvalidRequestError, NotFoundError, PermissionDeniedError, UnavailableError
from ...models import BuildOutput, Changes, SandboxInfo
from ...models.base import LABEL_KEY
from ...models.sandboxes import DEFAULT_PAUSE
from ...names import check_name
from ...service import templates
from ...service.settings import edit
from .calls import Body, Call

OWN_LABEL = "sdk/"  # begins the labels that hold an SDK's options, and not the user's keys
ENCODED_KEY = f"{OWN_LABEL}base64/"  # begins the label of a key that no label may have
RULE_SECRET = "sdk-rule-"
# A sandbox of either service runs until its deadline, even if it is idle.
NEVER_IDLE: dict[str, Any] = {"idle_timeout": None, "pause_for": DEFAULT_PAUSE}
# The SDKs give up after 60 s by default. So they show our message, or with a longer timeout they retry.
BUILD_WAIT, BUILD_RETRY = 50, 10


class Transform(Body):
    headers: dict[str, str] = {}


def new_name(call: Call, service: str, purpose: str = "create") -> str:
    """Make up a name that the token covers. A retry with the same idempotency key gets the same name."""
    grant, key = call.caller.grant, call.request.headers.get("idempotency-key")
    if not (pattern := next((pattern for pattern in grant.sandboxes if "*" in pattern), None)):
        detail = f"The sandbox would get a random name, so the token {grant.name!r} needs a pattern such as"
        raise PermissionDeniedError("sandbox_not_allowed", f"{detail} {service}-*.")
    random = call.keys.unguessable(grant.id, purpose, key) if key else secrets.token_hex(10)
    return check_name((f"{service}-*" if pattern == "*" else pattern).replace("*", random))


async def first_template(call: Call, names: Sequence[str]) -> str:
    """Return the first of these templates that exists and that the token may use, once it is built."""
    for name in names[:-1]:
        with suppress(NotFoundError, PermissionDeniedError):
            return await _prepare(call, name)
    return await _prepare(call, names[-1])


def to_labels(keys: Mapping[str, str]) -> dict[str, str]:
    """Turn metadata or tags into labels."""
    return {_label_key(key): value for key, value in keys.items()}


def from_labels(info: SandboxInfo) -> dict[str, str]:
    keys = {}
    for key, value in info.labels.items():
        if key.startswith(ENCODED_KEY):
            with suppress(ValueError):
                keys[base64.urlsafe_b64decode(key.removeprefix(ENCODED_KEY) + "==").decode()] = value
        elif not key.startswith(OWN_LABEL):
            keys[key] = value
    return keys


def option_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the labels that `from_labels` leaves out."""
    return {k: v for k, v in labels.items() if k.startswith(OWN_LABEL) and not k.startswith(ENCODED_KEY)}


def header_secrets(rules: Iterable[tuple[str, Transform]]) -> dict[str, Any]:
    """Turn each header that a host's rule adds into a secret. Of two rules for one header, the later wins."""
    found = {
        (host, header.lower()): {"domain": host, "header": header, "value": value}
        for host, transform in rules
        for header, value in transform.headers.items()
    }
    return {f"{RULE_SECRET}{number}": secret for number, secret in enumerate(found.values(), 1)}


def replace_policy(info: SandboxInfo, network: dict[str, Any], rules: dict[str, Any]) -> dict[str, Any]:
    """Return the changes that replace a policy and its rules. Peers, and secrets that no rule made, stay."""
    others = {key: secret for key, secret in info.secrets.items() if not key.startswith(RULE_SECRET)}
    return {"network": network | {"peers": info.network.peers}, "secrets": others | rules}


async def set_policy(call: Call, network: dict[str, Any], rules: dict[str, Any]) -> None:
    await edit(
        call.caller, call.name, lambda info: Changes.model_validate(replace_policy(info, network, rules))
    )


def _label_key(key: str) -> str:
    if re.fullmatch(LABEL_KEY, key) and not key.startswith(OWN_LABEL):
        return key
    label = ENCODED_KEY + base64.urlsafe_b64encode(key.encode()).decode().rstrip("=")
    if not re.fullmatch(LABEL_KEY, label):
        raise InvalidRequestError("invalid_request", f"The key {key[:100]!r} is too long.")
    return label


async def _prepare(call: Call, template: str) -> str:
    """Wait for a built-in template's first build, but answer before the SDK gives up."""
    progress = ""
    try:
        async with asyncio.timeout(BUILD_WAIT), aclosing(templates.prepare(call.caller, template)) as events:
            async for event in events:
                progress = event.text.strip()[:200] if isinstance(event, BuildOutput) else progress
    except TimeoutError:
        detail = (
            f"The template `{template}` is being built, which happens once. Try again in a minute, or wait "
            f"for it with `sandboxd template prepare {template}`. Its last output: {progress}"
        )
        raise UnavailableError("template_building", detail, retry_after=BUILD_RETRY) from None
    return template
