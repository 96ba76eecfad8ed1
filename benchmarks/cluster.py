"""On Kubernetes: a warm command beside a new exec in the same pod, and the time to a first result."""

import time
from functools import partial

from tests.support import images
from tests.support.cluster import Cluster, leave_the_network
from tests.support.daemon import Daemon, wait_for
from tests.support.fleet import shared_settings
from tests.support.services import Minio, Postgres

from .bench import Bench
from .report import echo, faster, interleave, table, timed

ROUNDS, STARTS = 100, 4


def run(bench: Bench) -> bool:
    """It must come last, since it leaves the network that the others' servers are on."""
    from kubernetes import client, config, stream

    leave_the_network()
    cluster = bench.stack.enter_context(Cluster())
    postgres, minio = (bench.stack.enter_context(kind(cluster.address)) for kind in (Postgres, Minio))
    settings = shared_settings(postgres, minio) | {"image": cluster.load(images.default()), "pool_size": 1}
    daemon = Daemon(bench.folder / "cluster", cluster, reconcile_interval=10, **settings)
    daemon.env |= minio.env
    bench.stack.callback(daemon.close)
    box = daemon.start().client.sandbox("latency", snapshot_interval=None)
    box.snapshot()  # which waits until the image is read
    pod = cluster.pod_of(daemon, box)["metadata"]["name"]
    api = client.CoreV1Api(config.new_client_from_config(cluster.env["KUBECONFIG"]))

    def pod_exec(command: str) -> str:
        words = ["bash", "-c", command]
        ask = api.connect_get_namespaced_pod_exec
        return stream.stream(ask, pod, "sandboxes", container="sandbox", command=words, stdout=True)

    def first_result(label: str, n: int, **settings: object) -> float:
        time.sleep(6)  # for the pool
        took = timed(lambda: echo(lambda text: daemon.client.sandbox(label, **settings).exec(text).stdout, n))
        daemon.client.sandbox(label).delete()
        return took

    ways = {"a new pod exec": pod_exec, "Python client, named shell": lambda c: box.exec(c, shell="s").stdout}
    wait_for(lambda: not any("-image-" in each["metadata"]["name"] for each in cluster.pods()), 600)
    timers = {label: lambda n, way=way: timed(partial(echo, way, n)) for label, way in ways.items()}
    theirs, ours = table("a warm command on Kubernetes", interleave(timers, ROUNDS, pause=0.04)).values()
    starts = {"not pooled": partial(first_result, "other", cpus=1.5), "pooled": partial(first_result, "new")}
    table("a new name to its first result", interleave(starts, STARTS, pause=0))
    return faster("a warm command on Kubernetes", ours, theirs, "a pod exec", 5)
