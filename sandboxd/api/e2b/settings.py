"""Translating between E2B's options for a sandbox and our settings."""

import math
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from ...errors import InvalidRequestError
from ...models import DeadlineAction, DeadlineRequest, ExposeRequest, SandboxInfo, Text
from ...models.base import YEAR
from ...names import HOST_LABEL
from ...service.network import EVERY_PORT
from ...service.new_sandboxes import Extras
from ..translation.calls import Body, Refused
from ..translation.options import NEVER_IDLE, OWN_LABEL, Transform, from_labels, header_secrets, to_labels

ENVD_VERSION = "0.6.4"  # tells the SDK which features it may use
DEFAULT_TIMEOUT = 300
NO_END = datetime(2200, 1, 1, tzinfo=UTC)
ALL_TRAFFIC = "0.0.0.0/0"
ALIASES = {"code-interpreter-v1": "python", "code-interpreter": "python"}
NO_AUTO_RESUME = f"{OWN_LABEL}no-auto-resume"

Timeout = Annotated[int, Field(ge=0, le=YEAR)]
Retention = Annotated[int, Field(ge=1, le=YEAR)]


class HeaderRule(Body):
    transform: Transform = Transform()


class Egress(Body):
    allow_out: list[str] = []
    deny_out: list[str] = []
    rules: dict[str, list[HeaderRule]] = {}
    dns_servers: Refused = None
    egress_proxy: Refused = None

    def network(self, has_internet: bool) -> dict[str, Any] | None:
        """Return the policy, or None if nothing is denied. On E2B, `allowOut` only makes exceptions."""
        if has_internet and ALL_TRAFFIC not in self.deny_out:
            if self.deny_out:
                detail = f"`denyOut` is supported only as {ALL_TRAFFIC}. List the exceptions in `allowOut`."
                raise InvalidRequestError("invalid_request", detail)
            return None
        return {"mode": "allowlist", "allow": self.allow_out} if self.allow_out else {"mode": "none"}

    def secrets(self) -> dict[str, Any]:
        return header_secrets((host, rule.transform) for host, rules in self.rules.items() for rule in rules)


class NetworkUpdate(Egress):
    allow_internet_access: bool = Field(True, alias="allow_internet_access")


class NewNetwork(Egress):
    allow_public_traffic: bool = True
    mask_request_host: str | None = None
    expose_localhost_ports: Literal[True] = True
    https_ports: Refused = None


class AutoResume(Body):
    enabled: bool


class Sizes(Body):
    cpu_count: int | None = None
    memory_mb: int | None = Field(None, alias="memoryMB")

    def limits(self) -> dict[str, Any]:
        sizes = {"cpus": self.cpu_count, "memory_mb": self.memory_mb}
        return {key: size for key, size in sizes.items() if size is not None}


class NewSandbox(Sizes):
    template_id: Annotated[Text, Field(alias="templateID", min_length=1, max_length=256)]
    timeout: Timeout = DEFAULT_TIMEOUT
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = AutoResume(enabled=True)
    paused_retention_seconds: Retention | None = None
    secure: bool = True  # every sandbox is
    allow_internet_access: bool = Field(True, alias="allow_internet_access")
    network: NewNetwork = NewNetwork()
    metadata: dict[Text, Text] = {}
    env_vars: dict[str, str] = {}
    mcp: Refused = None
    iam: Refused = None
    volume_mounts: Refused = None

    def settings(self, name: str) -> dict[str, Any]:
        """Return the settings that these options decide. A template or the defaults give the others."""
        labels = to_labels(self.metadata)
        optional = {
            "env": own_variables(name) | self.env_vars,
            "labels": labels if self.auto_resume.enabled else labels | {NO_AUTO_RESUME: "true"},
            "network": self.network.network(self.allow_internet_access),
            "secrets": self.network.secrets(),
            "delete_after": self.paused_retention_seconds,
        }
        return NEVER_IDLE | self.limits() | {key: value for key, value in optional.items() if value}

    def extras(self) -> Extras:
        action: DeadlineAction = (
            "delete" if not self.auto_pause else "pause" if self.auto_pause_memory else "stop"
        )
        host = self.network.mask_request_host and self.network.mask_request_host.removesuffix(":${PORT}")
        ports = ExposeRequest(public=self.network.allow_public_traffic, host=host)
        return Extras(DeadlineRequest(seconds=self.timeout, action=action), {EVERY_PORT: ports})


def own_variables(name: str) -> dict[str, str]:
    """Return the variables from which a program learns that it is in a sandbox, and in which."""
    return {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": name}


def is_awake(info: SandboxInfo) -> bool:
    return info.state in ("starting", "running") and not info.paused


def resumes_by_itself(info: SandboxInfo) -> bool:
    return is_awake(info) or NO_AUTO_RESUME not in info.labels


def id_of(info: SandboxInfo) -> str:
    """The name serves as the id if it fits into the host names that the SDK builds."""
    return info.name if re.fullmatch(HOST_LABEL, info.name) else info.id


def describe(info: SandboxInfo) -> dict[str, Any]:
    """Describe a sandbox as E2B's list does. A stopped sandbox counts as paused."""
    end, expiry = info.deadline.at if info.deadline else None, None
    if info.delete_after and not is_awake(info):
        unused_since = max(filter(None, (info.created_at, info.last_used_at, end)))
        expiry = unused_since + timedelta(seconds=info.delete_after)
    return {
        "sandboxID": id_of(info),
        "templateID": info.template or info.from_snapshot or info.image,
        "alias": info.template,
        "clientID": "sandboxd",
        "envdVersion": ENVD_VERSION,
        "state": "running" if is_awake(info) else "paused",
        "startedAt": info.created_at,
        "endAt": end or NO_END,
        "cpuCount": math.ceil(info.cpus),
        "memoryMB": info.memory_mb,
        "diskSizeMB": info.disk_mb or 0,
        "metadata": from_labels(info),
        "pausedRetentionSeconds": info.delete_after and round(info.delete_after),
        "expiresAt": expiry,
    }


def describe_policies(info: SandboxInfo, every_port: ExposeRequest | None) -> dict[str, Any]:
    """Return what E2B tells only about a single sandbox. The values of secrets are never among it."""
    is_closed = info.network.mode in ("allowlist", "none")
    network: dict[str, Any] = {"allowPublicTraffic": bool(every_port and every_port.public)}
    if is_closed:
        network |= {"allowOut": info.network.allow, "denyOut": [ALL_TRAFFIC]}
    if info.secrets:
        network["rules"] = {secret.domain: [{}] for secret in info.secrets.values()}
    on_timeout = "kill" if info.deadline and info.deadline.action == "delete" else "pause"
    lifecycle = {"onTimeout": on_timeout, "autoResume": NO_AUTO_RESUME not in info.labels}
    return {"allowInternetAccess": info.network.mode != "none", "network": network, "lifecycle": lifecycle}
