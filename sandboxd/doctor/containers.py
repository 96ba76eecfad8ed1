"""Checks the container engine or the cluster, and the images."""

import asyncio
import shlex
import shutil
from collections.abc import Generator
from importlib.util import find_spec
from pathlib import Path

import docker

from ..config import Config
from ..errors import SandboxdError
from ..runtimes.docker import host, images
from ..runtimes.docker.engine import Engine
from . import network
from .findings import Finding, fault

TIMEOUT = 10


def check(config: Config) -> Generator[Finding, None, Path | None]:
    """Yield the findings, and return the engine's storage folder if that is on this machine."""
    if config.runtime == "kubernetes":
        yield (cluster := _check_cluster(config.kubernetes_namespace))
        yield Finding("image", "skipped", "Only starting a pod shows whether the nodes can get an image.")
        needs_cluster = Finding("network", "skipped", "It needs the cluster.")
        yield network.check_cluster(config) if cluster.status == "ok" else needs_cluster
        return None

    def run_checks(api: docker.APIClient) -> tuple[list[Finding], Path | None]:
        engine = host.describe(api)
        findings = [_check_engine(api, engine, config), _check_limits(engine), _check_images(api, config)]
        return [*findings, network.check_engine(api, config)], engine.folder

    try:
        findings, folder = asyncio.run(Engine(timeout=TIMEOUT)(run_checks))
    except SandboxdError as error:
        yield fault("engine", error, "See whether `docker info` works, and the engine's log.")
        yield from (
            Finding(name, "skipped", "It needs the engine.") for name in ("limits", "image", "network")
        )
        return None
    yield from findings
    return folder


def _check_engine(api: docker.APIClient, engine: host.Host, config: Config) -> Finding:
    if direct := config.direct_network:
        try:
            api.inspect_network(direct)
        except docker.errors.NotFound:
            remedy = f"Run `docker network create {shlex.quote(direct)}`, or unset SANDBOXD_DIRECT_NETWORK."
            return Finding("engine", "fault", f"The engine has no network {direct!r}.", remedy)
    return Finding("engine", "ok", f"The engine is {engine}.")


def _check_limits(engine: host.Host) -> Finding:
    if missing := ", ".join(engine.unenforced_limits):
        return Finding("limits", "warning", f"The engine cannot enforce {missing}.", host.CGROUP_ADVICE)
    return Finding("limits", "ok", f"The engine enforces {', '.join(host.CONTROLLERS)}.")


def _check_images(api: docker.APIClient, config: Config) -> Finding:
    default = images.default_name(config.base_image)
    name = config.image or default
    if name != default and not images.find(api, name):
        remedy = f"Run `docker pull {shlex.quote(name)}`, or correct SANDBOXD_IMAGE."
        return Finding("image", "fault", f"The engine has no image {name!r}.", remedy)
    if images.find(api, default):  # always needed, because the guest's Python comes from it
        return Finding("image", "ok", f"The engine has {name}.")
    detail = f"The default image, {default}, is not built yet"
    if config.base_image == images.BOOTSTRAP and not shutil.which("mmdebstrap"):
        remedy = "Install that, or set SANDBOXD_BASE_IMAGE to a Debian image that the engine can get."
        return Finding("image", "fault", f"{detail}, and making its base needs mmdebstrap.", remedy)
    return Finding("image", "warning", f"{detail}.", "`sandboxd serve` builds it, in a few minutes.")


def _check_cluster(namespace: str) -> Finding:
    if not find_spec("kubernetes"):
        remedy = "Install sandboxd with its extra: '.[kubernetes]'."
        return Finding("cluster", "fault", "The Kubernetes client is not installed.", remedy)
    from ..runtimes.kubernetes.cluster import Cluster

    try:
        asyncio.run(Cluster(namespace).select("", limit=1))
    except SandboxdError as error:
        remedy = (
            "Check KUBECONFIG and SANDBOXD_KUBERNETES_NAMESPACE, "
            "and that this account has the role in deploy/sandboxes.yaml."
        )
        return Finding("cluster", "fault", error.detail, remedy)
    return Finding("cluster", "ok", f"The cluster answers, and lists the pods of {namespace}.")
