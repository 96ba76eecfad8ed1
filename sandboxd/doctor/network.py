"""Checks whether sandboxes' connections can be redirected, so that every program has the network."""

import asyncio

import docker

from ..config import Config
from ..errors import SandboxdError
from ..runtimes.docker import guest_volume, images
from .findings import Finding, fault

WORKS = "Every program in a sandbox can connect to what its policy allows."
FALLBACK = "Programs that ignore the proxy variables reach only port 443 and the ports that rules name."
TURNED_OFF = Finding(
    "network", "warning", f"SANDBOXD_EGRESS_REDIRECT is false. {FALLBACK}", "Unset SANDBOXD_EGRESS_REDIRECT."
)


def check_engine(api: docker.APIClient, config: Config) -> Finding:
    """Add the rules to a temporary container, as the network helper would."""
    if not config.egress_redirect:
        return TURNED_OFF
    if not (image := images.find(api, images.default_name(config.base_image))):
        return Finding("network", "skipped", "It needs the default image.")
    rights = {"cap_drop": ["ALL"], "cap_add": ["NET_ADMIN"]}
    try:
        with guest_volume.run_tool(api, image.id, ["net_helper", "once"], {}, None, **rights) as (_, failure):
            remedy = "Use Linux 4.17 or newer, with nf_tables, nft_chain_nat, nft_redir and nft_ct."
    except docker.errors.APIError as error:
        failure, remedy = (
            f"The engine refused the helper: {error.explanation}.",
            "Let containers have NET_ADMIN.",
        )
    if failure:
        return Finding("network", "warning", f"{failure} {FALLBACK}", remedy)
    return Finding("network", "ok", WORKS)


def check_cluster(config: Config) -> Finding:
    """Ask whether the cluster would admit a sandbox's pod. This cannot tell what a node's kernel can do."""
    from ..runtimes.kubernetes import Options, probes
    from ..runtimes.kubernetes.cluster import Cluster
    from ..runtimes.kubernetes.pods import Pods

    if not config.egress_redirect:
        return TURNED_OFF
    pods = Pods(Options.of(config), "doctor", "sandboxd-guest")
    try:
        refusal = asyncio.run(probes.why_no_redirect(Cluster(config.kubernetes_namespace), pods))
    except SandboxdError as error:
        return fault("network", error, "Check the cluster's API server.")
    if refusal:
        remedy = "Let the init containers in the namespace have NET_ADMIN."
        return Finding("network", "warning", f"{refusal.removesuffix('.')}. {FALLBACK}", remedy)
    return Finding("network", "ok", "Pods may redirect their connections. The nodes also need nftables.")
