"""Engines like those that users run, each in namespaces of its own. They need root.

They come from the Debian root that `scripts/system.sh --engines` makes. Their images stay for the next run.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import docker
import pytest
from requests import RequestException

from sandboxd.runtimes.docker.images import find

from . import images
from .cgroups import Cgroup
from .daemon import wait_for
from .proxy import engine_socket
from .services import TOOLS

ROOT = TOOLS / "engines"
DATA = TOOLS / "engine-data"
KINDS = ("overlay2", "containerd", "podman", "rootless", "no-cpu")  # no-cpu: overlay2 with no cpu controller
REGISTRY = "127.0.0.1:5000"  # on the engine's loopback
CURRENT = os.environ.get("TEST_ENGINE")
"""The kind that these tests run on. None is the machine's own engine."""
OTHER = os.environ.get("TEST_OTHER_ENGINE", "")
"""The address of the machine's own engine, while the tests run on another."""
UNENFORCED = {"rootless": ["memory_mb", "cpus", "pids_limit"], "no-cpu": ["cpus"]}.get(CURRENT, [])


def needs_limit(limit):
    return pytest.mark.skipif(limit in UNENFORCED, reason=f"this engine cannot enforce {limit}")


class Engine(ExitStack):
    """`command` runs a program on the engine's loopback, with `env` pointing at its socket."""

    BOOT_SECONDS = 60

    def __init__(self, kind, data=None):
        super().__init__()
        self.kind, self.data = kind, DATA / (data or kind.replace("no-cpu", "overlay2"))

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sandboxd-engine-"))
        self.callback(shutil.rmtree, self.folder)
        self.url, self.log = f"unix://{self.folder}/docker.sock", self.folder / "engine.log"
        self.log.touch()
        try:
            self._start()
            self.client = wait_for(self._connect, timeout=self.BOOT_SECONDS)
        except BaseException:
            print(self.log.read_text()[-3000:])
            self.close()
            raise
        return self

    @property
    def env(self):
        return {
            "DOCKER_HOST": self.url,
            "TEST_ENGINE": self.kind,
            "TEST_OTHER_ENGINE": f"unix://{engine_socket()}",
        }

    def command(self, words):
        return ["nsenter", f"--net=/proc/{self._process.pid}/ns/net", *words]

    def load(self, image):
        """Copy an image from the engine that the tests use by default."""
        if not find(self.client.api, image):
            self.client.images.load(images.engine().api.get_image(image))

    def _start(self):
        self.data.mkdir(parents=True, exist_ok=True)
        cgroup = Cgroup(self.folder.name)
        cgroup.make()
        self.callback(cgroup.remove)
        apart = ["unshare", "--fork", "--kill-child"]
        apart += ["--mount", "--pid", "--net", "--ipc", "--uts", "--cgroup"]
        script = [Path(__file__).with_name("engine.sh"), self.kind, ROOT, self.data, self.folder]
        self._launch([*apart, "bash", *script], preexec_fn=cgroup.enter, env={"PATH": os.environ["PATH"]})

    def _launch(self, command, **options):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )
        self.callback(self._process.wait, 60)
        self.callback(self._process.kill)

    def _connect(self):
        assert self._process.poll() is None, f"the {self.kind} engine exited"
        with suppress(docker.errors.DockerException, RequestException):
            docker.DockerClient(self.url, timeout=5).close()  # a VM's port accepts before anything listens
            return docker.DockerClient(self.url, timeout=600)
        return None
