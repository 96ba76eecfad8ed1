"""Runs each session of a sandbox as a pod in a Kubernetes namespace."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import IO

from ...errors import ConflictError, InvalidRequestError, UnavailableError
from ...guest.protocol.layout import command_line
from .. import (
    BUILT_IN_PREFIX,
    INSTALLATION,
    POOL_PREFIX,
    AskGuest,
    Container,
    Image,
    LayerStore,
    Limits,
    Usage,
)
from ..docker import built_ins
from ..docker.guest_image import GUEST_IMAGE
from ..docker.images import DEFAULT_BASE, default_name
from . import pods, probes
from .cluster import Cluster, Pod
from .pods import MAIN, ROLE, Options, Pods
from .startup import START_SECONDS, wait_for_pod
from .stream import open_exec

log = logging.getLogger(__name__)

TAG_SECONDS, ID_SECONDS = 300, 86400  # how long an image's details are cached, by tag and by id


class KubernetesRuntime:
    """Implements `Runtime`, which documents the methods. A pod loses its files when it stops."""

    name = "kubernetes"
    keeps_stopped_files = False
    can_rename = False
    can_resize_quickly = False
    shares_guest_volume = False
    architecture = pods.ARCHITECTURE
    unenforced_limits: tuple[str, ...] = ()
    folder: Path | None = None
    layers: LayerStore | None = None
    starts_at_once = 1000
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def __init__(
        self,
        options: Options,
        base_image: str = DEFAULT_BASE,
        allow_ptrace: bool = False,
        redirects: bool = True,
    ) -> None:
        self.redirects = redirects
        self.default_image = default_name(base_image)
        self.built_in_images = built_ins.image_names(self.default_image)
        self.host_id = self.engine = ""
        self._options, self._allow_ptrace = options, allow_ptrace
        self._cluster = Cluster(options.namespace)
        self._images: dict[str, tuple[asyncio.Task[Image], float]] = {}
        self._last_ids: dict[str, str] = {}

    async def prepare(self, installation: str) -> None:
        self._pods = Pods(
            self._options, installation, self._reference(GUEST_IMAGE), self._allow_ptrace, self.redirects
        )
        self._own_selector = f"{INSTALLATION}={installation}"
        await self.identify()
        await probes.check_cluster(self._cluster, self._pods)
        if self.redirects and (refusal := await probes.why_no_redirect(self._cluster, self._pods)):
            log.warning("Connections are not redirected, so programs must use the proxy. %s", refusal)
            self.redirects, self._pods = False, replace(self._pods, redirects=False)

    async def ping(self) -> None:
        await self._cluster.select("", limit=1)

    async def identify(self) -> None:
        self.host_id = self.engine = await self._cluster.identity()

    async def find_image(self, reference: str) -> Image | None:
        """Unlike on Docker, this may pull the image, since each node has images of its own."""
        try:
            return await self.pull_image(reference)
        except InvalidRequestError:
            return None

    async def pull_image(self, reference: str) -> Image:
        """Describe an image by running a probe in it. The result is cached, and concurrent calls share it."""
        now = time.monotonic()
        self._images = {key: (task, expiry) for key, (task, expiry) in self._images.items() if expiry > now}
        if reference not in self._images:
            probe = probes.describe(self._cluster, self._pods, self._reference(reference), reference)
            self._images[reference] = asyncio.create_task(probe), now + TAG_SECONDS
        task, _ = self._images[reference]
        try:
            image = await asyncio.shield(task)
        except Exception:
            self._images.pop(reference, None)
            raise
        self._images[image.id] = task, now + ID_SECONDS
        self._last_ids[reference] = image.id
        return image

    async def build_built_in(self, template: str, on_line: Callable[[str], object]) -> Image:
        detail = (
            f"The cluster lacks the image of the built-in template `{template}`, and cannot build it. "
            "Run `sandboxd build-images --templates`."
        )
        raise ConflictError("cannot_build", detail)

    async def known_image_id(self, reference: str) -> str | None:
        """Return what the name stood for when this daemon last probed it."""
        return self._last_ids.get(reference)

    async def build_image(
        self, template: str, context: IO[bytes], dockerfile: str, on_output: Callable[[str], None]
    ) -> Image:
        detail = "A Dockerfile cannot be built on Kubernetes. Build and push the image, and give its name."
        raise ConflictError("cannot_build", detail)

    async def release_image(self, image: Image) -> Image:
        return image

    async def empty_image(self) -> Image:
        return await self.pull_image(GUEST_IMAGE)

    async def image_copy(self, image_id: str, beside: str | None) -> str:
        return hashlib.sha256(f"node {await self._node(beside)}".encode()).hexdigest()[:16]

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
        role: pods.Role = "scratch" if scratch or name.startswith(POOL_PREFIX) else "starting"
        node = await self._node(beside)
        await self._cluster.create(self._pods.make(name, image_id, limits, role, direct=direct, node=node))

    async def claim(self, name: str, new: str) -> None:
        pod = await self._cluster.patch(name, {"metadata": {"labels": {ROLE: "sandbox"}}})
        container = self._container(pod)
        if container.ending or not container.running:
            raise UnavailableError("engine_unavailable", f"The pod {name} has ended, or is being deleted.")

    async def start(self, name: str) -> None:
        """Wait until the pod runs, and then label it as a sandbox's.

        Until then it counts as scratch, so a pod that a stalled daemon created too late gets removed.
        """
        try:
            pod = await wait_for_pod(self._cluster, name)
        except InvalidRequestError as error:  # the image existed before, so have a retry probe it again
            self._images.clear()
            raise UnavailableError("image_unavailable", error.detail, retry_after=2) from error
        if pod["metadata"]["labels"].get(ROLE) == "starting":
            await self.claim(name, name)

    async def connect(self, name: str, protocol: asyncio.Protocol) -> asyncio.WriteTransport:
        return await open_exec(self._cluster, name, MAIN, command_line("relay"), protocol)

    async def redirect(self, name: str, ask: AskGuest) -> None:
        detail = "The node's kernel refused the nftables rules. The log of the pod's init container says why."
        raise UnavailableError("engine_unavailable", detail)

    async def set_limits(self, name: str, limits: Limits) -> None:
        containers = [{"name": MAIN, "resources": self._pods.resources(limits)}]
        try:
            await self._cluster.patch(name, {"spec": {"containers": containers}}, resize=True)
        except UnavailableError as error:
            await self.ping()
            detail = f"The running pod cannot be given those limits. Stop the sandbox first. {error}"
            raise ConflictError("cannot_resize", detail) from error

    async def stop(self, name: str) -> None:
        await self.remove(name)

    async def remove(self, name: str) -> None:
        await self._cluster.delete(name, self._pods.installation)

    async def inspect(self, name: str) -> Container | None:
        return self._container(pod) if (pod := await self._cluster.get(name)) else None

    async def usage(self, name: str) -> Usage | None:
        """Return None: a pod's figures need a metrics server or rights on its node."""
        return None

    async def containers(self) -> list[Container]:
        """List this installation's pods, except recent probes, which a daemon may still be using."""

        def may_be_in_use(pod: Pod) -> bool:
            young = pods.age(pod["metadata"]["creationTimestamp"]) < timedelta(seconds=2 * START_SECONDS)
            return pod["metadata"]["labels"].get(ROLE) == "probe" and young

        own_pods = await self._cluster.select(self._own_selector)
        return [self._container(pod) for pod in own_pods if not may_be_in_use(pod)]

    async def close(self) -> None:
        """Do nothing, since no pod belongs to the daemon alone."""

    async def tidy(self) -> None:
        """Do nothing, since a deleted pod leaves nothing behind."""

    def _reference(self, name: str) -> str:
        """Prefix the images of `sandboxd build-images` with the configured registry, if there is one."""
        is_ours = name.startswith(("sandboxd-default:", "sandboxd-guest:", BUILT_IN_PREFIX))
        in_registry = self._options.registry and is_ours
        return f"{self._options.registry}/{name}" if in_registry else name

    async def _node(self, name: str | None) -> str | None:
        """Return the node that a pod is on, if there is such a pod and it has a node."""
        pod = await self._cluster.get(name) if name else None
        return pod["spec"].get("nodeName") if pod else None

    def _container(self, pod: Pod) -> Container:
        metadata = pod["metadata"]
        return Container(
            metadata["name"],
            running=not pods.has_ended(pod) and not self._pods.is_abandoned(pod),
            scratch=metadata["labels"].get(ROLE) != "sandbox",
            outdated=False,
            abandoned=self._pods.is_abandoned(pod),
            ending="deletionTimestamp" in metadata,
        )
