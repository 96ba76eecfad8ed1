"""Runs each sandbox as a container on a Docker engine."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import docker
from docker.errors import APIError, NotFound
from docker.types import LogConfig

from ...errors import ConflictError, UnavailableError
from ...guest.protocol.layout import NO_CGROUP, command_line
from .. import (
    HOSTNAME,
    INSTALLATION,
    POOL_PREFIX,
    AskGuest,
    Container,
    Image,
    LayerStore,
    Limits,
    Usage,
    capabilities,
)
from . import built_ins, guest_volume, helper, host, images
from .engine import GUEST, SCRATCH, Engine
from .layers import DockerLayers
from .stream import Demultiplexer, open_exec

log = logging.getLogger(__name__)

IPV6 = "net.ipv6.conf.all.disable_ipv6"  # set to 0, so that the container has ::1
SYSCTLS = {"net.ipv4.ip_unprivileged_port_start": "0", IPV6: "0"}
CPU_PERIOD = 100_000
SHM_BYTES = 1 << 40  # no limit of its own: /dev/shm counts against `memory_mb`, which can change later


class DockerRuntime:
    """Implements `Runtime`, which documents the methods, on one Docker engine.

    With several daemons, `daemon_tag` goes into the names of temporary containers, to show who made them.
    """

    name = "docker"
    keeps_stopped_files = True
    can_rename = True
    can_resize_quickly = True
    shares_guest_volume = True
    unenforced_limits: tuple[str, ...] = ()
    memory_bytes = 0
    starts_at_once = 1

    def __init__(
        self,
        base_image: str,
        pids_limit: int,
        direct_network: str | None,
        daemon_tag: str = "",
        allow_ptrace: bool = False,
        redirects: bool = True,
    ) -> None:
        self.redirects = redirects
        self.default_image = images.default_name(base_image)
        self.built_in_images = built_ins.image_names(self.default_image)
        self._daemon_tag = daemon_tag
        self._direct_network = direct_network
        self._sysctls = SYSCTLS
        self._capabilities = capabilities(allow_ptrace)
        self._base_image = base_image
        self._pids_limit = pids_limit
        self._engine = Engine()
        self.folder: Path | None = None
        self.layers: LayerStore | None = None
        self._build_lock, self._empty_lock = asyncio.Lock(), asyncio.Lock()
        self._helpers = helper.Helpers(self._engine, daemon_tag, self.empty_image)
        self._installation = self.host_id = self.engine = self._volume = self.architecture = ""

    async def prepare(self, installation: str) -> None:
        self._installation, self.layers = installation, DockerLayers(self._engine, installation)
        await self.identify()
        log.info("The engine is %s.", self._host)
        if self.unenforced_limits:
            unenforced = ", ".join(self.unenforced_limits)
            log.warning("The engine cannot enforce %s. %s", unenforced, host.CGROUP_ADVICE)
        self._volume = ""
        await self._guest_volume()

    async def ping(self) -> None:
        await self._engine(lambda api: api.ping())

    async def identify(self) -> None:
        self._host = await self._engine(host.describe)
        self.host_id, self.engine, self.folder = self._host.host_id, self._host.engine, self._host.folder
        self.architecture, self.unenforced_limits = self._host.architecture, self._host.unenforced_limits
        self.memory_bytes, self.starts_at_once = self._host.memory_bytes, self._host.cpus

    async def find_image(self, reference: str) -> Image | None:
        return await self._engine(lambda api: images.find(api, reference))

    async def pull_image(self, reference: str) -> Image:
        if image := await self.find_image(reference):
            return image
        if reference != self.default_image:
            return await self._engine(lambda api: images.pull(api, reference), slow=True)
        async with self._build_lock:
            return await self._engine(lambda api: images.ensure_default(api, self._base_image), slow=True)

    async def build_built_in(self, template: str, on_line: Callable[[str], object]) -> Image:
        async with self._build_lock:
            return await self._engine(
                lambda api: built_ins.ensure(api, template, self._base_image, on_line), slow=True
            )

    async def known_image_id(self, reference: str) -> str | None:
        return image.id if (image := await self.find_image(reference)) else None

    async def build_image(
        self, template: str, context: IO[bytes], dockerfile: str, on_output: Callable[[str], None]
    ) -> Image:
        tag = f"{images.TEMPLATE_PREFIX}draft-{self._installation}:{template.replace('@', '_at_')[:128]}"
        return await self._engine(
            lambda api: images.build(api, tag, context, dockerfile, on_output), slow=True
        )

    async def release_image(self, image: Image) -> Image:
        draft, _, tag = image.name.partition(":")
        if draft != f"{images.TEMPLATE_PREFIX}draft-{self._installation}":
            return image
        repository = images.TEMPLATE_PREFIX + self._installation
        await self._engine(lambda api: api.tag(image.id, repository, tag, force=True))
        return image.model_copy(update={"name": f"{repository}:{tag}"})

    async def empty_image(self) -> Image:
        async with self._empty_lock:
            return await self._engine(images.ensure_empty)

    async def image_copy(self, image_id: str, beside: str | None) -> str:
        def identify(api: docker.APIClient) -> object:
            image = api.inspect_image(image_id)
            layers = image.get("GraphDriver") or {}
            if not layers.get("Data"):  # the containerd store shows no folders, but a pull changes this
                return image.get("Metadata")
            if self._host.podman and (top := layers["Data"].get("UpperDir")):
                with suppress(OSError):  # Podman reuses the folder names for a new pull, so add their age
                    return [layers, Path(top).stat().st_ctime_ns]
            return layers

        layers = await self._engine(identify)
        return hashlib.sha256(json.dumps([self.host_id, layers], sort_keys=True).encode()).hexdigest()[:16]

    async def create(
        self,
        name: str,
        image_id: str,
        limits: Limits,
        *,
        scratch: bool = False,
        direct: bool = False,
        beside: str | None = None,
    ) -> None:
        volume = await self._guest_volume()

        def create(api: docker.APIClient) -> None:
            options = api.create_host_config(
                mounts=[guest_volume.mount(volume)],
                network_mode=self._direct_network if direct and self._direct_network else "none",
                sysctls=self._sysctls,
                extra_hosts={HOSTNAME: "127.0.0.1"},  # without this, sudo warns and Java throws
                cap_drop=["ALL"],
                cap_add=self._capabilities,
                shm_size=SHM_BYTES,
                pids_limit=None if "pids_limit" in self.unenforced_limits else self._pids_limit,
                init=False,  # the guest is PID 1, whatever the engine's default
                log_config=LogConfig(type="none"),
                **self._resources(limits),
            )
            api.create_container(
                image_id,
                name=name,
                entrypoint=command_line("server"),
                hostname=HOSTNAME,
                user="0:0",
                working_dir="/",
                # The image's LD_PRELOAD is for the image's programs, not for the guest.
                environment={"LD_PRELOAD": "", NO_CGROUP: "" if self._host.has_cgroups else "1"},
                healthcheck={"test": ["NONE"]},
                stop_signal="SIGKILL",  # the guest ignores every other signal
                labels={INSTALLATION: self._installation, GUEST: volume, SCRATCH: "1" if scratch else ""},
                host_config=options,
                use_config_proxy=False,
            )

        await self._engine(create)

    async def claim(self, name: str, new: str) -> None:
        await self._engine(lambda api: api.rename(name, new))

    async def start(self, name: str) -> None:
        try:
            starting = self._engine(lambda api: api.start(name))
            _, info = await asyncio.gather(starting, self._engine(lambda api: api.info()))
        except UnavailableError as error:
            if "disable_ipv6" in error.detail:  # the kernel has no IPv6, so retry at once without that sysctl
                self._sysctls = {key: value for key, value in SYSCTLS.items() if key != IPV6}
                error.retry_after = 0
            raise
        if not self._host.is_same_engine(info):  # another engine took over the socket, with this container
            await self.identify()

    async def connect(self, name: str, protocol: asyncio.Protocol) -> asyncio.WriteTransport:
        stream = await self._engine(lambda api: open_exec(api, name, command_line("relay")))
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(lambda: Demultiplexer(protocol), sock=stream)
        return transport

    async def redirect(self, name: str, ask: AskGuest) -> None:
        await self._helpers.redirect(name, self._installation, self._guest_volume, ask)

    async def set_limits(self, name: str, limits: Limits) -> None:
        def exceeds_limit(api: docker.APIClient) -> bool:  # Podman does not say why an update failed
            memory = api.stats(name, stream=False, one_shot=True).get("memory_stats") or {}
            return bool(memory.get("usage", 0) > limits.memory_mb << 20)

        def update(api: docker.APIClient) -> None:
            try:
                api.update_container(name, **resources)
            except APIError as error:
                if "memory" not in str(error.explanation) and not exceeds_limit(api):
                    raise
                detail = f"The sandbox uses more than {limits.memory_mb} MB now. Stop it first."
                raise ConflictError("memory_in_use", detail) from error

        if resources := self._resources(limits):
            await self._engine(update)

    async def stop(self, name: str) -> None:
        def stop(api: docker.APIClient) -> None:
            with suppress(NotFound):
                api.stop(self._find_own(api, name)["Id"], timeout=10)

        await self._engine(stop)

    async def remove(self, name: str) -> None:
        def remove(api: docker.APIClient) -> None:
            with suppress(NotFound):
                container_id = self._find_own(api, name)["Id"]
                try:
                    api.remove_container(container_id, v=True, force=True)
                except APIError as error:
                    if "already in progress" not in str(error.explanation):
                        raise
                    api.wait(container_id, condition="removed")

        await self._engine(remove)

    async def inspect(self, name: str) -> Container | None:
        def inspect(api: docker.APIClient) -> Container | None:
            try:
                details = self._find_own(api, name)
            except NotFound:
                return None
            return self._container(name, details["State"]["Status"], details["Config"]["Labels"])

        return await self._engine(inspect)

    async def usage(self, name: str) -> Usage | None:
        if not self._host.has_cgroups:
            return None
        figures = await self._engine(lambda api: api.stats(name, stream=False, one_shot=True))
        if not (memory := figures.get("memory_stats") or {}).get("usage"):
            return None
        kinds = memory.get("stats") or {}  # Podman gives only the total
        held = sum(
            kinds.get(key, 0) for key in ("active_anon", "inactive_anon", "unevictable")
        )  # with /dev/shm
        cpu_seconds = figures["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
        return Usage(cpu_seconds=cpu_seconds, memory_bytes=held or memory["usage"])

    async def containers(self) -> list[Container]:
        items = await self._engine(lambda api: api.containers(all=True, filters=self._own_filter()))
        own = [item for item in items if item["Names"] and self._owns(item["Labels"])]
        found = [self._container(item["Names"][0].lstrip("/"), item["State"], item["Labels"]) for item in own]
        return [container for container in found if container.name != helper.shared_name(self._volume)]

    async def close(self) -> None:
        if self._volume:
            await self.remove(helper.shared_name(self._volume))

    async def tidy(self) -> None:
        def tidy(api: docker.APIClient) -> None:
            for volume in api.volumes(self._own_filter() | {"dangling": True})["Volumes"] or []:
                if self._owns(volume["Labels"]) and volume["Name"] != self._volume:
                    api.remove_volume(volume["Name"])

        async with self._build_lock:
            await self._engine(tidy)

    async def _guest_volume(self) -> str:
        """Return the name of the guest's volume, after creating and filling it if needed.

        This is checked at each use, because after a prune the engine would silently mount an empty volume.
        """
        if self._volume and (await self._engine(lambda api: api.volumes({"name": self._volume})))["Volumes"]:
            return self._volume
        image = await self.pull_image(self.default_image)
        name = guest_volume.volume_name(self._installation, image.id)
        async with self._build_lock:
            self._volume = ""
            in_use = {"label": f"{GUEST}={name}"}  # a volume in use is complete, and cannot have been pruned
            if not await self._engine(lambda api: api.containers(all=True, filters=in_use)):
                arguments = name, self._installation, image.id, self._daemon_tag
                await self._engine(lambda api: guest_volume.fill(api, *arguments), slow=True)
            self._volume = name
        return name

    def _own_filter(self) -> dict[str, Any]:
        return {"label": f"{INSTALLATION}={self._installation}"}

    def _owns(self, labels: dict[str, str] | None) -> bool:
        """Return whether the labels are this installation's.

        The engine's filters are not enough: Podman ignores `label` when it is given `dangling` too.
        """
        return (labels or {}).get(INSTALLATION) == self._installation

    def _find_own(self, api: docker.APIClient, name: str) -> dict[str, Any]:
        """Inspect a container. Raises NotFound if there is none, or if it is not this installation's."""
        details = api.inspect_container(name)
        if not self._owns(details["Config"]["Labels"]):
            raise NotFound(f"{name} is not a container of this installation")
        return dict(details)

    def _container(self, name: str, status: str, labels: dict[str, str]) -> Container:
        running = status in ("running", "paused", "restarting")
        scratch = bool(labels.get(SCRATCH)) or name.startswith(POOL_PREFIX)
        return Container(name, running, scratch, labels.get(GUEST) != self._volume)

    def _resources(self, limits: Limits) -> dict[str, Any]:
        """Convert limits to the engine's options. Those it cannot enforce are left out: it refuses some."""
        memory, resources = limits.memory_mb << 20, dict[str, int]()
        if "memory_mb" not in self.unenforced_limits:
            resources |= {"mem_limit": memory, "memswap_limit": memory}
        if "cpus" not in self.unenforced_limits:
            resources |= {"cpu_period": CPU_PERIOD, "cpu_quota": round(limits.cpus * CPU_PERIOD)}
        return resources
