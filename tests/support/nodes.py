"""A node of the tests' cluster. Ending its one process is like cutting its power."""

import json
import subprocess
from pathlib import Path

from .cgroups import Cgroup

CONTAINERD = """
version = 2
root = "{folder}/containerd"
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.internal.v1.opt"]
path = "{folder}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Node:
    def __init__(self, cluster, number):
        self.name, self.folder = f"node-{number}", cluster.folder / f"node-{number}"
        self._cluster, self._number, self._cgroup = cluster, number, Cgroup(f"{cluster.folder.name}-{number}")
        self._images = set()
        self.process = None

    def boot(self, pause):
        """As far as containerd, so that images can be loaded before kubelet wants them."""
        self._configure(pause)
        self._cgroup.make()
        number, address = self._number, self._cluster.address
        apart = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        script = [Path(__file__).with_name("node.sh"), str(number), address, self._cluster.program("kubelet")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*apart, "bash", *script], cwd=self.folder, bufsize=0, **pipes)
        assert self.process.stdout.readline()
        ip(f"link add {self.name} master lan up type veth peer name eth0 netns {self.process.pid}")
        ip(f"route replace 10.244.{number}.0/24 via {address.rpartition('.')[0]}.{10 + number}")
        self.process.stdin.write(b"\n")
        assert self.process.stdout.readline()
        self.load(pause)

    def join(self):
        self.process.stdin.write(b"\n")

    def load(self, image):
        if image not in self._images:
            self._images.add(image)
            ctr = ["ctr", "--address", self.folder / "containerd.sock", "--namespace", "k8s.io"]
            archive = self._cluster.archive(image)
            subprocess.run([*ctr, "images", "import", archive], check=True, stdout=subprocess.DEVNULL)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait(60)
            self._cgroup.remove()

    def _configure(self, pause):
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True}
        bridge["ipam"] = {"type": "host-local", "subnet": f"10.244.{self._number}.0/24"}
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.folder}/containerd.sock",
            "authentication": {"x509": {"clientCAFile": str(self._cluster.certificate)}},
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self._cgroup.name}",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "resolvConf": "",
            "makeIPTablesUtilChains": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "10Mi"},
            "nodeLeaseDurationSeconds": 4,
        }
        (self.folder / "cni").mkdir(parents=True, exist_ok=True)
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        (self.folder / "cni/pods.conflist").write_text(json.dumps(network))
        (self.folder / "kubelet.json").write_text(json.dumps(kubelet))
        (self.folder / "containerd.toml").write_text(CONTAINERD.format(folder=self.folder, pause=pause))
