"""What the runtime makes of states that the tests' cluster does not get into."""

import asyncio
import json

import pytest

from sandboxd import ConflictError, UnavailableError
from sandboxd.runtimes import Limits
from sandboxd.runtimes.kubernetes import KubernetesRuntime, Options, startup
from sandboxd.runtimes.kubernetes.pods import MAIN, NETWORK
from tests.support.boxes import fails

LONG_AGO = "2020-01-01T00:00:00Z"


class Pretence:
    """A cluster whose probes find what they are told to. Other pods get `status`, if there is one."""

    def __init__(self, *, reach=(), interfaces=(), dies_whole=False):
        self.pods, self.status, self._reach = {}, None, reach
        self._facts = {"user": "0", "cwd": "/", "env": {}, "interfaces": interfaces, "dies_whole": dies_whole}

    async def identity(self):
        return "uid"

    async def create(self, pod):
        state = {"running": {}, "terminated": {"exitCode": 0}} if "probe" in pod["metadata"]["name"] else {}
        pod["metadata"]["creationTimestamp"] = LONG_AGO
        pod["spec"].setdefault("nodeName", "node")
        pod["status"] = self.status or {
            "podIP": "witness",
            "containerStatuses": [{"name": MAIN, "state": state}],
        }
        self.pods[pod["metadata"]["name"]] = pod

    async def why_refused(self, pod):
        return None

    async def get(self, name):
        return self.pods.get(name)

    async def delete(self, name, installation):
        del self.pods[name]

    async def log(self, name, container):
        reached = self.pods[name]["metadata"]["labels"][NETWORK] in self._reach
        return json.dumps(self._facts | {"reached": reached}).encode()


def prepared(cluster, isolation="interface"):
    runtime = KubernetesRuntime(Options(**OPTIONS, isolation=isolation))
    runtime._cluster = cluster
    asyncio.run(runtime.prepare("ours"))
    return runtime


OPTIONS = {"namespace": "sandboxes", "registry": None, "pull_policy": "Never", "runtime_class": None}
OPTIONS |= {"request_share": 0.1, "grace": 120, "node_deadline": 300}


def with_pod(status):
    runtime = prepared(cluster := Pretence())
    cluster.status = status
    asyncio.run(runtime.create("pod", "image", Limits(1, 100)))
    return runtime


def test_a_policy_is_proven_only_by_a_witness_that_others_reach():
    prepared(Pretence(interfaces=["eth0"], reach=["direct"]), "policy")
    with fails(ConflictError, "not_isolated", "Nothing shows"):
        prepared(Pretence(interfaces=["eth0"]), "policy")
    with fails(ConflictError, "not_isolated", "reached another pod"):
        prepared(Pretence(interfaces=["eth0"], reach=["direct", "none"]), "interface")


def test_a_kubelet_that_kills_whole_containers_is_reported(caplog):
    prepared(Pretence(dies_whole=True))
    assert "singleProcessOOMKill" in caplog.text


@pytest.mark.parametrize("reason", [None, "ContainersNotReady", "ReadinessGatesNotReady"])
def test_a_pod_that_its_own_kubelet_calls_unready_is_not_given_up(reason):
    ready = {"type": "Ready", "status": "False", "reason": reason, "lastTransitionTime": LONG_AGO}
    runtime = with_pod(
        {"conditions": [ready], "containerStatuses": [{"name": MAIN, "state": {"running": {}}}]}
    )
    assert asyncio.run(runtime.inspect("pod")).running == bool(reason)
    runtime._cluster.pods["pod"]["metadata"]["deletionTimestamp"] = LONG_AGO  # so its kubelet is gone as well
    assert asyncio.run(runtime.inspect("pod")).abandoned


def test_a_failed_pull_of_a_known_image_can_be_retried():
    state = {"waiting": {"reason": "ErrImagePull", "message": "pull QPS exceeded"}}
    runtime = with_pod({"containerStatuses": [{"name": MAIN, "image": "image", "state": state}]})
    with fails(UnavailableError, "image_unavailable", "QPS"):
        asyncio.run(runtime.start("pod"))


def test_a_pod_that_a_dead_node_was_given_is_not_waited_for_and_holds_no_files(monkeypatch):
    monkeypatch.setattr(startup, "NODE_SECONDS", 0)
    runtime = with_pod({"phase": "Pending"})
    with fails(UnavailableError, "engine_unavailable", "does not answer"):
        asyncio.run(runtime.start("pod"))
    assert asyncio.run(runtime.inspect("pod")).scratch


def test_the_pod_that_reads_an_image_fits_on_a_full_node():
    runtime = with_pod({"phase": "Pending"})
    asyncio.run(runtime.create("reader", "image", Limits(2, 2048), scratch=True, beside="pod"))
    spec = runtime._cluster.pods["reader"]["spec"]
    for container in spec["initContainers"] + spec["containers"]:
        assert set(container["resources"]["requests"].values()) == {"0"}
