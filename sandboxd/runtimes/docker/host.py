"""Finds out which engine this is, and which limits it can enforce."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker

# For each limit: its cgroup controller, and the key in Docker's info that says whether the engine has that.
CONTROLLERS = {
    "memory_mb": ("memory", "MemoryLimit"),
    "cpus": ("cpu", "CpuCfsQuota"),
    "pids_limit": ("pids", "PidsLimit"),
}
CGROUP_ADVICE = (
    "Use cgroup v2, and for a rootless engine have systemd delegate the controllers to its user: "
    "`Delegate=cpu memory pids` in /etc/systemd/system/user@.service.d/delegate.conf."
)


@dataclass(frozen=True)
class Host:
    """Facts about an engine. `str` gives a sentence for the log."""

    product: str
    architecture: str
    store: str
    cgroup_version: str
    has_cgroups: bool
    """Whether each container gets a cgroup of its own."""
    unenforced_limits: tuple[str, ...]
    host_id: str
    """Equal for two daemons only if they see the same containers."""
    engine: str
    """Identifies the engine. Unlike `host_id`, it changes if a switch of image store hides containers."""
    folder: Path | None
    """The engine's data folder, if the engine is on this machine."""
    podman: bool
    memory_bytes: int
    cpus: int

    def is_same_engine(self, info: dict[str, Any]) -> bool:
        """Return whether `info`, a reply to `docker info`, comes from this engine."""
        return _identity(info, self.podman)[1] == self.engine

    def __str__(self) -> str:
        cgroups = f"cgroup v{self.cgroup_version}" + ("" if self.has_cgroups else ", which it cannot use")
        summary = f"{self.product} on {self.architecture}, with {self.store} and {cgroups}"
        return f"{summary}. Its id is {self.engine}"


def describe(api: docker.APIClient) -> Host:
    version, info = api.version(), api.info()
    podman = any("Podman" in component["Name"] for component in version.get("Components") or [])
    rootless = any("rootless" in option for option in info.get("SecurityOptions") or [])
    root, driver = info["DockerRootDir"], info["Driver"]
    host_id, engine = _identity(info, podman)
    enforced = _podman_limits(api) if podman else _docker_limits(info)
    containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
    return Host(
        product=f"{'Podman' if podman else 'Docker'} {version['Version']}{' (rootless)' if rootless else ''}",
        architecture=version["Arch"],
        store=f"the containerd image store ({driver})" if containerd else f"the {driver} storage driver",
        cgroup_version=info.get("CgroupVersion") or "1",
        has_cgroups=bool(enforced),
        unenforced_limits=tuple(limit for limit in CONTROLLERS if limit not in enforced),
        host_id=host_id,
        engine=engine,
        podman=podman,
        memory_bytes=info["MemTotal"],
        cpus=info["NCPU"],
        folder=Path(root) if api.base_url == "http+docker://localhost" else None,
    )


def _identity(info: dict[str, Any], podman: bool) -> tuple[str, str]:
    """Return the ids `host_id` and `engine`. Podman's own id is useless, because it changes at each call."""
    host_id = _digest(info["Name"], info["DockerRootDir"]) if podman else info["ID"]
    return host_id, _digest(host_id, info["DockerRootDir"], info["Driver"])


def _docker_limits(info: dict[str, Any]) -> set[str]:
    """Return the limits that Docker can enforce."""
    usable = info.get("CgroupDriver") != "none"
    return {limit for limit, (_, key) in CONTROLLERS.items() if usable and info.get(key)}


def _podman_limits(api: docker.APIClient) -> set[str]:
    """Return the limits that Podman can enforce. Only its own API lists the controllers that it may use."""
    response = api.get(f"{api.base_url}/v4.0.0/libpod/info", timeout=api.timeout)
    response.raise_for_status()
    controllers = response.json()["host"]["cgroupControllers"] or []
    return {limit for limit, (controller, _) in CONTROLLERS.items() if controller in controllers}


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]
