"""Runs short-lived pods to learn what the Kubernetes API does not tell: image defaults and isolation."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pydantic import BaseModel, ValidationError

from ...errors import ConflictError, InvalidRequestError, UnavailableError
from ...guest.protocol.layout import command_line
from .. import Image, Limits
from .cluster import Cluster, Pod
from .pods import ARCHITECTURE, MAIN, NETWORK, Pods, status
from .startup import wait_for_pod

log = logging.getLogger(__name__)

LIMITS = Limits(cpus=1, memory_mb=256)


class Facts(BaseModel):
    """What `guest.tools.probe` prints."""

    user: str
    cwd: str
    env: dict[str, str]
    interfaces: list[str]  # the network interfaces that are up, except loopback
    reached: bool  # whether it could connect to the address that it was given
    dies_whole: bool  # whether the whole container is killed when one process runs out of memory


async def describe(cluster: Cluster, pods: Pods, reference: str, name: str) -> Image:
    """Learn an image's id, user, directory and environment, by running a probe in it."""
    pod, facts = await _run_probe(cluster, pods, reference)
    image_id = status(pod)["imageID"].rpartition("://")[2]
    defaults = facts.model_dump(include={"user", "cwd", "env"})
    return Image(id=image_id, name=name, architecture=ARCHITECTURE, **defaults)


async def check_cluster(cluster: Cluster, pods: Pods) -> None:
    """Raise `not_isolated` if sandboxes could reach the cluster's network, and warn of other risks."""
    _, facts = await _run_probe(cluster, pods, pods.guest_image)
    if facts.interfaces and pods.options.isolation == "none":
        log.warning("Sandboxes may reach the cluster's network, bypassing their network settings.")
    elif facts.interfaces and (problem := await _find_leak(cluster, pods)):
        raise ConflictError(
            "not_isolated",
            f"{problem} Set SANDBOXD_KUBERNETES_ISOLATION to `interface`, which needs no NetworkPolicy, "
            "or to `none` to run without isolation.",
        )
    if facts.dies_whole:
        log.warning(
            "When one process of a sandbox runs out of memory, this cluster kills all of it, and what "
            "was not saved is lost. Set singleProcessOOMKill: true in the kubelets' configuration."
        )


async def why_no_redirect(cluster: Cluster, pods: Pods) -> str | None:
    """Return why the cluster refuses pods whose init container has NET_ADMIN, or None if it admits them."""
    name = f"sandboxd-probe-{secrets.token_hex(8)}"
    return await cluster.why_refused(pods.make(name, pods.guest_image, LIMITS, "scratch"))


async def _find_leak(cluster: Cluster, pods: Pods) -> str | None:
    """Test that the NetworkPolicy isolates sandboxes. Returns what is wrong, or None.

    A pod like a sandbox's must fail to reach a listening pod. A pod with direct network access must reach
    that listener both before and after, to show that the failure was due to the policy.
    """
    async with _probe_pod(cluster, pods, pods.guest_image, "listen", direct=True) as name:
        address = (await wait_for_pod(cluster, name))["status"]["podIP"]

        async def reaches(*, direct: bool) -> bool:
            return (await _run_probe(cluster, pods, pods.guest_image, address, direct=direct))[1].reached

        before = await reaches(direct=True)
        if await reaches(direct=False):
            return (
                "A pod like a sandbox's reached another pod, so sandboxes would not be cut off. "
                "The cluster may accept a NetworkPolicy and ignore it."
            )
        if not before or not await reaches(direct=True):
            return (
                "Nothing shows that sandboxes would be cut off, since even the pods labelled "
                f"{NETWORK}=direct cannot reach each other. Another NetworkPolicy may be in the way."
            )
    return None


async def _run_probe(
    cluster: Cluster, pods: Pods, image: str, *args: str, direct: bool = False
) -> tuple[Pod, Facts]:
    """Run a probe to its end, and return its pod and what it found."""
    async with _probe_pod(cluster, pods, image, *args, direct=direct) as name:
        pod = await wait_for_pod(cluster, name, until_exit=True)
        output = await cluster.log(name, MAIN)
    try:
        return pod, Facts.model_validate_json(output.strip().rpartition(b"\n")[2])
    except ValidationError as error:
        detail = f"The guest cannot run in {image}: {output[-300:]!r}"
        raise InvalidRequestError("invalid_request", detail) from error


@asynccontextmanager
async def _probe_pod(
    cluster: Cluster, pods: Pods, image: str, *args: str, direct: bool = False
) -> AsyncIterator[str]:
    """Create a probe's pod, yield its name, and delete it afterwards."""
    name = f"sandboxd-probe-{secrets.token_hex(8)}"
    pod = pods.make(name, image, LIMITS, "probe", direct=direct)
    pod["spec"]["containers"][0] |= {
        "command": [*command_line("tools.probe"), *args],
        "securityContext": {"capabilities": {"drop": ["ALL"]}},
    }
    try:
        await cluster.create(pod)
        yield name
    finally:
        with suppress(UnavailableError):  # reconciliation removes the pod later
            await cluster.delete(name, pods.installation)
