"""Waits for a pod to start, and explains why if it does not."""

import asyncio
import time

from ...errors import AtCapacityError, InvalidRequestError, UnavailableError
from .cluster import Cluster, Pod
from .pods import INIT, MAIN, age, condition, has_ended, status

START_SECONDS = 600  # an image may have to be pulled
SCHEDULE_SECONDS = 180  # a node may have to be added
NODE_SECONDS = 60  # for the assigned node to begin starting the pod
NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


async def wait_for_pod(cluster: Cluster, name: str, *, until_exit: bool = False) -> Pod:
    """Poll until the pod's main container runs, or with `until_exit`, until it has exited with code 0."""
    began = time.monotonic()
    while pod := await cluster.get(name):
        state, waited = status(pod).get("state", {}), time.monotonic() - began
        if pod["metadata"].get("deletionTimestamp"):
            break
        succeeded = state.get("terminated", {}).get("exitCode") == 0
        if succeeded if until_exit else "running" in state:
            return pod
        _raise_if_failed(pod, waited)
        await asyncio.sleep(min(1, 0.05 + waited / 20))
    raise UnavailableError("engine_unavailable", f"The pod {name} was deleted as it started.", retry_after=1)


def _raise_if_failed(pod: Pod, waited: float) -> None:
    """Raise an error that gives the cause, if the pod has failed to start or has taken too long."""
    messages = [pod["status"].get("message", "")]
    for container in (INIT, MAIN):
        for state in status(pod, container).get("state", {}).values():
            messages.append(state.get("message", ""))
            if state.get("reason") in NO_IMAGE:
                detail = f"The cluster cannot get the image {status(pod, container)['image']}: {messages[-1]}"
                if container == INIT:
                    advice = "Run `sandboxd build-images`, and check SANDBOXD_KUBERNETES_REGISTRY."
                    raise UnavailableError("image_unavailable", f"{detail}. {advice}")
                raise InvalidRequestError("image_not_found", detail)
    scheduled = condition(pod, "PodScheduled")
    if waited > SCHEDULE_SECONDS and scheduled.get("status") == "False":
        raise AtCapacityError("at_capacity", f"No node has room: {scheduled.get('message')}", retry_after=10)
    scheduled_at = scheduled.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"]
    node = pod["spec"].get("nodeName")
    waits_for_node = node and not pod["status"].get("startTime")
    if waits_for_node and min(waited, age(scheduled_at).total_seconds()) > NODE_SECONDS:
        raise UnavailableError("engine_unavailable", f"The node {node} does not answer.", retry_after=1)
    if has_ended(pod) or waited > START_SECONDS:
        why = " ".join(filter(None, messages))[-1000:] or "see its events"
        detail = f"The pod {pod['metadata']['name']} did not start: {why}"
        raise UnavailableError("engine_unavailable", detail)
