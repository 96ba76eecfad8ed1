"""What only happens on a cluster."""

import sys
import time

import pytest

from sandboxd import ConflictError, InvalidRequestError
from tests.support import images, launcher
from tests.support.boxes import end_reasons, fails, run, survey
from tests.support.cluster import PODS
from tests.support.daemon import Daemon, variables, wait_for
from tests.support.sites import ONLY_SITES


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, cluster):
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), cluster, image=images.busybox(), pool_size=1)
    with daemon.serving():
        yield daemon


def test_a_sandbox_goes_from_docker_to_kubernetes_and_back(new_daemon):
    on_docker, on_cluster = new_daemon(cluster=None), new_daemon()
    on_cluster.data_dir = on_docker.data_dir
    on_cluster.env["SANDBOXD_DATA_DIR"] = str(on_docker.data_dir)
    box = on_docker.start().client.sandbox("box")
    run(box, "mkdir /work; cd /work; seq 100000 > a; ln a b; mkfifo c; chmod 4711 a; rm /bin/vi", shell="s")
    files = survey(box, "/work", "/bin")
    box.stop()
    on_docker.client.sandbox("left").write_file("/note", "unsaved")
    on_docker.stop()

    box = on_cluster.start().client.sandbox("box")
    assert survey(box, "/work", "/bin") == files
    with fails(ConflictError, "other_runtime", "Stop it there first"):
        on_cluster.client.sandbox("left")
    run(box, "rm b; echo more >> a", shell="s")
    files = survey(box, "/work", "/bin")
    box.stop()
    on_cluster.stop()

    client = on_docker.start().client
    assert survey(client.sandbox("box"), "/work", "/bin") == files
    assert client.sandbox("left").read_file("/note") == b"unsaved"


@pytest.mark.slow
def test_a_pod_comes_from_the_pool_once_and_has_what_it_was_promised(daemon, cluster, name):
    def waiting():
        pods = cluster.pods(f"sandboxd.installation={daemon.installation},sandboxd.role=scratch")
        names = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]
        return [
            n
            for n in names
            if "-pool-" in n
            and cluster.kubectl("exec", "-n", "sandboxes", n, "--", "pidof", "sh", check=False)
        ]

    [blank] = wait_for(waiting)
    box = daemon.client.sandbox(name)
    pod = cluster.pod_of(daemon, box)
    assert pod["metadata"]["name"] == blank and wait_for(waiting) != [blank]
    assert pod["spec"]["restartPolicy"] == "Never" and pod["status"]["qosClass"] == "Burstable"
    assert pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == f"{box.info().cpus:g}"
    box.stop()
    assert blank not in [pod["metadata"]["name"] for pod in cluster.pods()]


@pytest.mark.slow
def test_a_missing_image_is_named(daemon, name):
    with fails(InvalidRequestError, "image_not_found", "example.com/none"):
        daemon.client.sandbox(name, image="example.com/none")


@pytest.mark.parametrize("paused", [False, True])
def test_a_deleted_pod_loses_nothing_and_one_that_never_idles_runs_again(daemon, cluster, name, paused):
    box = daemon.client.sandbox(name, snapshot_interval=None, idle_timeout=None)
    box.spawn("trap 'echo last words >> /note; exit' TERM; echo unsaved > /note; sleep 1000 & wait")
    wait_for(lambda: box.exec("test -s /note").exit_code == 0)
    assert not paused or box.pause().paused
    cluster.api.delete(f"{PODS}/{cluster.pod_of(daemon, box)['metadata']['name']}").raise_for_status()
    wait_for(lambda: end_reasons(box) == [None, "drained"])
    assert box.read_file("/note") == b"unsaved\nlast words\n"


def test_a_cluster_that_ignores_its_network_policy_is_refused(new_daemon):
    daemon = new_daemon(kubernetes_isolation="policy")
    env = daemon.env | variables(daemon.settings)
    done = launcher.run([sys.executable, "-m", "sandboxd", "serve"], env=env)
    assert done.returncode and "would not be cut off" in done.stderr


@pytest.mark.slow
def test_the_operator_can_serve_without_isolation(new_daemon):
    assert "may reach the cluster's network" in new_daemon(kubernetes_isolation="none").start().log


@pytest.mark.slow
def test_a_namespace_that_forbids_net_admin_falls_back_to_the_proxy(new_daemon, cluster, sites):
    daemon, level = (
        new_daemon(kubernetes_isolation="none", **sites.settings),
        "pod-security.kubernetes.io/enforce",
    )
    doctor = [sys.executable, "-m", "sandboxd", "doctor"]
    assert "Pods may redirect" in launcher.run(doctor, env=daemon.env | variables(daemon.settings)).stdout
    cluster.kubectl("label", "namespace", "sandboxes", f"{level}=baseline")
    try:
        wait_for(
            lambda: "violates" in launcher.run(doctor, env=daemon.env | variables(daemon.settings)).stdout
        )
        box = daemon.start().client.sandbox("box", network=ONLY_SITES, persistent=False)
        assert "Connections are not redirected" in daemon.log
        assert "/echo/" in run(box, "test $http_proxy && wget -qO- plain.test/echo/")
    finally:
        cluster.kubectl("label", "namespace", "sandboxes", f"{level}-")


def test_a_killed_node_loses_no_more_than_the_interval_and_says_so(daemon, cluster, name):
    interval = 4
    box = daemon.client.sandbox(name, snapshot_interval=interval)
    box.spawn("while :; do date +%s >> /ticks; sleep 0.2; done")
    [node] = [node for node in cluster.nodes if node.name == cluster.pod_of(daemon, box)["spec"]["nodeName"]]
    wait_for(lambda: len(list(box.snapshots())) > 1)
    killed_at = time.time()
    node.kill()
    try:
        last = int(box.read_file("/ticks").split()[-1])  # which waits for the deadline
        assert cluster.pod_of(daemon, box)["spec"]["nodeName"] != node.name
        _, lost = box.sessions()
        assert lost.end_reason == "lost" and killed_at - interval <= lost.lost_since.timestamp() <= killed_at
        assert last >= lost.lost_since.timestamp() - 2  # ticks are in whole seconds
    finally:
        node.boot(cluster.pause)
        node.join()
