"""A real Kubernetes cluster of two nodes, in a network namespace with no way out. It needs root."""

import ctypes
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2

from sandboxd.runtimes.docker.guest_image import GUEST_IMAGE, ensure_guest_image

from . import images
from .daemon import wait_for
from .nodes import Node, ip
from .services import TOOLS

DEPLOY = Path(__file__).parents[2] / "deploy"
CLONE_NEWNET = 0x40000000
ADDRESS = "10.96.0.1"  # also that of the service `kubernetes`, so that pods reach it with no kube-proxy
SILENT_SECONDS = 8
PODS = "/api/v1/namespaces/sandboxes/pods"
CONTROLLERS = (
    "deployment,replicaset,disruption,endpointslice,serviceaccount,root-ca-cert-publisher,"
    "nodelifecycle,taint-eviction-controller"
)


def leave_the_network(with_slow_tests=False):
    """For this thread and all that it starts from now on. Images come first, since they may need packages."""
    images.busybox()
    if with_slow_tests:
        images.toolbox()
    ensure_guest_image(images.engine().api, images.BASE_IMAGE)
    assert ctypes.CDLL(None).unshare(CLONE_NEWNET) == 0, "The cluster's tests need root, on Linux."
    ip("link set lo up")
    ip("link add lan up type bridge")
    ip(f"address add {ADDRESS}/24 dev lan")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # of this namespace


class Cluster(ExitStack):
    """With deploy/ applied, but for the daemons. Those that tests start have only its rights."""

    address = ADDRESS

    def __enter__(self):
        assert {name for _, name in socket.if_nameindex()} == {"lo", "lan"}, "First leave_the_network()."
        self.folder = Path(tempfile.mkdtemp(prefix="sandboxd-cluster-"))
        self.certificate = self.folder / "cluster.pem"
        self.nodes = [Node(self, number) for number in (1, 2)]
        self.callback(shutil.rmtree, self.folder)
        try:
            self._start()
        except BaseException:
            for log in sorted([*self.folder.glob("*.log"), *self.folder.glob("*/*.log")]):
                print(log, log.read_text()[-2000:])
            self.close()
            raise
        return self

    @property
    def settings(self):
        return {"runtime": "kubernetes", "kubernetes_pull_policy": "Never", "kubernetes_node_deadline": 2}

    def program(self, name):
        found = shutil.which(name, path=TOOLS / "kubernetes/bin") or shutil.which(name)
        assert found, f"The tests need {name}. To install it, or learn how: bash scripts/system.sh --cluster"
        return found

    def kubectl(self, *words, check=True):
        command = [self.program("kubectl"), f"--kubeconfig={self.folder}/admin.json", *words]
        done = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(self.folder)})
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    def get(self, path, **query):
        return self.api.get(path, params=query).raise_for_status().json()

    def pods(self, labels=""):
        return self.get(PODS, labelSelector=labels)["items"]

    def pod_of(self, daemon, box):
        [(name,)] = daemon.sql("SELECT container FROM sandboxes WHERE id = :id", id=box.info().id)
        return self.get(f"{PODS}/{name}")

    def clear(self, installation):
        query = {"labelSelector": f"sandboxd.installation={installation}", "gracePeriodSeconds": 0}
        self.api.delete(PODS, params=query).raise_for_status()

    def apply(self, **overlay):
        """An overlay on deploy/, as an operator would write one."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        overlay["resources"] = [os.path.relpath(DEPLOY, folder)]
        (folder / "kustomization.yaml").write_text(json.dumps(overlay))
        self.kubectl("apply", "-k", folder)

    def load(self, image):
        self.archive(image)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.load(image), self.nodes))
        return image

    def archive(self, image):
        if not (path := self.folder / f"{image.replace(':', '-')}.tar").exists():
            with path.open("wb") as file:
                file.writelines(images.engine().api.get_image(image))
        return path

    def _start(self):
        self._start_control_plane()
        self.pause = images.build(f'FROM {images.busybox()}\nENTRYPOINT ["sleep", "inf"]')
        for node in self.nodes:
            self.callback(node.kill)
            node.boot(self.pause)
        self.load(GUEST_IMAGE)
        self.load(images.busybox())
        wait_for(self._answers)
        quiet = [f"--kubeconfig={self.folder}/admin.json", "--leader-elect=false", "--secure-port=0"]
        self._spawn("kube-scheduler", *quiet)
        self._spawn(
            "kube-controller-manager",
            *quiet,
            f"--controllers={CONTROLLERS}",
            f"--root-ca-file={self.certificate}",
            f"--node-monitor-grace-period={SILENT_SECONDS}s",
            "--node-monitor-period=1s",
        )
        for node in self.nodes:
            node.join()
        self.apply(replicas=[{"name": "sandboxd", "count": 0}])
        token = self.kubectl("create", "token", "sandboxd", "-n", "sandboxd", "--duration=12h").strip()
        self.env = {"KUBECONFIG": self._write_kubeconfig("daemon", token)}
        wait_for(self._is_ready)

    def _start_control_plane(self):
        key, token = self.folder / "cluster.key", secrets.token_hex(16)
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        new += ["-subj", "/O=system:masters/CN=cluster", "-addext", f"subjectAltName=IP:{ADDRESS}"]
        subprocess.run([*new, "-keyout", key, "-out", self.certificate], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self._write_kubeconfig("admin", token)
        trust, headers = (
            ssl.create_default_context(cafile=self.certificate),
            {"authorization": f"Bearer {token}"},
        )
        # As the administrator. Polling with kubectl would take a core.
        self.api = self.enter_context(
            httpx2.Client(
                base_url=f"https://{ADDRESS}", verify=trust, headers=headers, timeout=60, trust_env=False
            )
        )
        self._spawn("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        certified = ("tls-cert-file", "kubelet-client-certificate", "service-account-key-file")
        keyed = ("tls-private-key-file", "kubelet-client-key", "service-account-signing-key-file")
        self._spawn(
            "kube-apiserver",
            *(f"--{flag}={self.certificate}" for flag in certified),
            *(f"--{flag}={key}" for flag in keyed),
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            "--secure-port=443",
            "--service-cluster-ip-range=10.96.0.0/16",
            f"--service-account-issuer=https://{ADDRESS}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-priority-and-fairness=false",
            "--kubelet-preferred-address-types=InternalIP",
        )

    def _write_kubeconfig(self, name, token):
        server = {"server": f"https://{ADDRESS}", "certificate-authority": str(self.certificate)}
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        (path := self.folder / f"{name}.json").write_text(json.dumps(config))
        return str(path)

    def _spawn(self, name, *flags):
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [self.program(name), *flags], cwd=self.folder, stdout=log, stderr=log, env={}
            )
        self.callback(process.wait, 60)
        self.callback(process.kill)

    def _answers(self):
        with suppress(httpx2.TransportError):
            return self.api.get("/readyz").is_success
        return False

    def _is_ready(self):
        nodes = self.get("/api/v1/nodes")["items"]
        account = self.api.get("/api/v1/namespaces/sandboxes/serviceaccounts/default").is_success
        return account and sum(not node["spec"].get("taints") for node in nodes) == len(self.nodes)
