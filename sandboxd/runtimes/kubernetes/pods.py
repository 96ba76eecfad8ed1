"""Builds the manifests of sandboxd's pods, and interprets their status."""

import platform
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from ...guest.protocol.layout import DELIVERY, PROGRAM, command_line
from .. import HOSTNAME, INSTALLATION, Limits, capabilities
from .cluster import Pod

ROLE, NETWORK = "sandboxd.role", "sandboxd.network"
MAIN, INIT = "sandbox", "guest"  # the names of a pod's two containers
# A pod that is not ready for these reasons still has a live kubelet. A webhook's sidecar can cause them.
KUBELET_REASONS = ("ContainersNotReady", "ReadinessGatesNotReady")
GUEST_MEMORY_MB = 48
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())

Role = Literal["sandbox", "starting", "scratch", "probe"]  # only "sandbox" can hold a user's files


@dataclass(frozen=True, kw_only=True)
class Options:
    """The daemon's SANDBOXD_KUBERNETES_* settings."""

    namespace: str
    registry: str | None
    pull_policy: str
    runtime_class: str | None
    isolation: str
    request_share: float
    grace: int
    node_deadline: int

    @classmethod
    def of(cls, config: object) -> "Options":
        return cls(**{field.name: getattr(config, f"kubernetes_{field.name}") for field in fields(cls)})


@dataclass(frozen=True)
class Pods:
    options: Options
    installation: str
    guest_image: str
    allow_ptrace: bool = False
    redirects: bool = True

    def make(
        self,
        name: str,
        image: str,
        limits: Limits,
        role: Role,
        *,
        direct: bool = False,
        node: str | None = None,
    ) -> Pod:
        """Return a pod's manifest. Its init container copies the guest into a volume for the main one.

        With the isolation `interface`, the init container also takes the pod's network down, unless `direct`.
        It adds the redirect rules, except to a probe, which must see the network as it is.
        """
        options = self.options
        steps = {"unplug": options.isolation == "interface", "redirect": self.redirects and role != "probe"}
        network_steps = [step for step, wanted in steps.items() if wanted and not direct]
        init_command = command_line("tools.pod_init") + network_steps
        init = self._container(INIT, self.guest_image, init_command, limits)
        init |= {"volumeMounts": [{"name": INIT, "mountPath": DELIVERY}]}
        init |= {"securityContext": _as_root(["NET_ADMIN"] if network_steps else [])}
        main = self._container(MAIN, image, command_line("server"), limits)
        guest_mount = {"name": INIT, "mountPath": PROGRAM, "readOnly": True}
        main |= {"volumeMounts": [guest_mount, {"name": "shm", "mountPath": "/dev/shm"}]}
        main |= {"securityContext": _as_root(capabilities(self.allow_ptrace))}
        if role != "probe":  # a probe must see the image's own directory and environment
            main |= {"workingDir": "/", "env": [{"name": "LD_PRELOAD", "value": ""}]}
        # Files in /dev/shm outlive an OOM kill. If they left the guest no room, the pod would be lost.
        shm = {"medium": "Memory", "sizeLimit": f"{limits.memory_mb - GUEST_MEMORY_MB}Mi"}
        spec = {
            "restartPolicy": "Never",  # a container that is started again has lost its files
            "terminationGracePeriodSeconds": options.grace,  # usable in full: the guest ignores SIGTERM
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "runtimeClassName": options.runtime_class,
            "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": ARCHITECTURE},
            "hostname": HOSTNAME,
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": [HOSTNAME]}],
            "securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
            },
            "tolerations": [  # so that the cluster does not evict the pod before our own deadline
                {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute"}
                | {"tolerationSeconds": options.node_deadline + 60}
                for taint in ("unreachable", "not-ready")
            ],
            "volumes": [{"name": INIT, "emptyDir": {}}, {"name": "shm", "emptyDir": shm}],
            "initContainers": [init],
            "containers": [main],
        }
        if node:  # that node may be full, and would then reject a pod that requests anything
            spec["nodeName"] = node
            for container in (init, main):
                container["resources"]["requests"] = {"cpu": "0", "memory": "0"}
        if not direct:
            spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
        labels = {INSTALLATION: self.installation, ROLE: role, NETWORK: "direct" if direct else "none"}
        return {"metadata": {"name": name, "labels": labels}, "spec": spec}

    def resources(self, limits: Limits) -> dict[str, dict[str, str]]:
        """Convert limits to a container's resources. It requests only a share of its limits."""

        def share(part: float) -> dict[str, str]:
            cpu, memory = max(1, round(limits.cpus * 1000 * part)), max(1, round(limits.memory_mb * part))
            return {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}

        return {"limits": share(1), "requests": share(self.options.request_share)}

    def is_abandoned(self, pod: Pod) -> bool:
        """Return whether the pod's node has been silent for longer than `node_deadline`.

        The silence counts from when the node stopped reporting on the running pod, or from when it should
        have finished deleting the pod.
        """
        ready = condition(pod, "Ready")
        running = "running" in status(pod).get("state", {})
        silent = running and ready.get("status") == "False" and ready.get("reason") not in KUBELET_REASONS
        silent_since = ready.get("lastTransitionTime") if silent else None
        moments = [silent_since, pod["metadata"].get("deletionTimestamp")]
        return any(moment and age(moment).total_seconds() > self.options.node_deadline for moment in moments)

    def _container(self, name: str, image: str, command: list[str], limits: Limits) -> dict[str, Any]:
        by_id = image.startswith("sha256:")  # a local id, which no registry can resolve
        return {
            "name": name,
            "image": image,
            "imagePullPolicy": "Never" if by_id else self.options.pull_policy,
            "command": command,
            "resources": self.resources(limits),
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }


def status(pod: Pod, container: str = MAIN) -> dict[str, Any]:
    """Return the status of one of a pod's containers, or an empty dict if it has none yet."""
    statuses = pod["status"].get("containerStatuses", []) + pod["status"].get("initContainerStatuses", [])
    return next((item for item in statuses if item["name"] == container), {})


def condition(pod: Pod, kind: str) -> dict[str, Any]:
    """Return a pod's condition of this type, or an empty dict if it has none."""
    return next((item for item in pod["status"].get("conditions", []) if item["type"] == kind), {})


def has_ended(pod: Pod) -> bool:
    state = status(pod).get("state", {})
    return "terminated" in state or pod["status"].get("phase") in ("Succeeded", "Failed")


def age(moment: str) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(moment)


def _as_root(granted: list[str]) -> dict[str, Any]:
    return {"runAsUser": 0, "runAsGroup": 0, "capabilities": {"drop": ["ALL"], "add": granted}}
