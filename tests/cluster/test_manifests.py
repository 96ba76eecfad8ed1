"""The daemons of deploy/, as pods. Their program is this machine's, mounted, since nothing can be pulled."""

import json
import os
import sys
from pathlib import Path

import httpx2
import pytest

import sandboxd
from sandboxd import Client
from tests.support import images
from tests.support.daemon import wait_for
from tests.support.fleet import logged, race, shared_settings

ROOT = Path(sandboxd.__file__).parents[1]


def overlay(env):
    python = [Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve()]
    folders = {"/usr", "/lib", "/lib64", *map(str, [ROOT, *python])}
    mounted = {f"host-{n}": folder for n, folder in enumerate(filter(os.path.exists, sorted(folders)))}
    container = {
        "name": "sandboxd",
        "command": [sys.executable, "-m", "sandboxd", "serve"],
        "imagePullPolicy": "Never",
        "workingDir": str(ROOT),
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": True} for name, path in mounted.items()
        ],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in mounted.items()]
    patch = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "sandboxd", "namespace": "sandboxd"},
    }
    patch["spec"] = {"template": {"spec": {"containers": [container], "volumes": volumes}}}
    name, tag = images.busybox().split(":")
    return {
        "images": [{"name": "sandboxd", "newName": name, "newTag": tag}],
        "secretGenerator": [
            {"name": "sandboxd", "namespace": "sandboxd", "literals": [f"{k}={v}" for k, v in env.items()]}
        ],
        "patches": [{"patch": json.dumps(patch)}],
    }


def serving(cluster):
    """The service's ready endpoints."""
    slices = cluster.get("/apis/discovery.k8s.io/v1/namespaces/sandboxd/endpointslices")["items"]
    found = [end for each in slices for end in each["endpoints"] or [] if end["conditions"]["ready"]]
    return {end["targetRef"]["name"]: f"http://{end['addresses'][0]}:7450" for end in found}


def evict(cluster, pod):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    return cluster.api.post(f"/api/v1/namespaces/sandboxd/pods/{pod}/eviction", json=body)


def test_two_replicas_serve_and_a_drain_takes_only_one(cluster, postgres, minio, request):
    settings = (
        shared_settings(postgres, minio) | cluster.settings | {"image": images.busybox(), "pool_size": 0}
    )
    env = {
        f"SANDBOXD_{key.upper()}": value
        for key, value in settings.items()
        if key not in ("runtime", "shared")
    }
    request.addfinalizer(lambda: cluster.apply(replicas=[{"name": "sandboxd", "count": 0}]))
    request.addfinalizer(
        lambda: print(cluster.kubectl("logs", "-n", "sandboxd", "-l", "app=sandboxd", check=False))
    )
    cluster.apply(**overlay(env | minio.env))
    urls = wait_for(lambda: len(found := serving(cluster)) == 2 and found)
    options = {"headers": {"authorization": f"Bearer {settings['token']}"}, "trust_env": False}
    apis = [httpx2.Client(base_url=f"{url}/v1", **options) for url in urls.values()]
    first, second = urls

    def drain():
        wait_for(lambda: evict(cluster, first).is_success)
        assert "disruption budget" in evict(cluster, second).text

    expected = race(apis, "box", drain)
    box = Client(urls[second], settings["token"]).sandbox("box")
    assert logged(box) == expected and len(list(box.sessions())) == 1
    assert httpx2.get(f"{urls[second]}/livez", trust_env=False).status_code == 200
    box.delete()


@pytest.mark.parametrize(
    ("what", "answer"),
    [
        ("create pods -n sandboxes", "yes"),
        ("create pods -n sandboxd", "no"),
        ("get secrets -n sandboxes", "no"),
        ("get namespace/sandboxd -n sandboxd", "no"),
        ("get nodes", "no"),
    ],
)
def test_the_daemons_may_use_only_pods_of_one_namespace(cluster, what, answer):
    account = "--as=system:serviceaccount:sandboxd:sandboxd"
    assert cluster.kubectl("auth", "can-i", *what.split(), account, check=False).split()[0] == answer
