"""A real daemon in a process of its own."""

import os
import socket
import sys
import time
from contextlib import contextmanager, suppress
from functools import cached_property
from unittest import mock

import docker
import httpx2
from sqlalchemy import NullPool, create_engine, exc, text

from sandboxd import Client
from sandboxd.snapshots.stores import open_store

from . import images
from .launcher import Program


def wait_for(condition, timeout=90):
    """The first true value of `condition()`."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, "the condition never came true"
        time.sleep(min(0.05 + waited / 10, 0.5))  # asking takes CPU from what is waited for
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def variables(settings):
    return {f"SANDBOXD_{key.upper()}": str(value) for key, value in settings.items()}


class Daemon:
    """`settings` are those of Config. `env` is what a client or a command line needs to reach it."""

    def __init__(self, folder, cluster=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = folder / "data"
        self.store = self.data_dir / "store"
        self.log_file = folder / "daemon.log"
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("SANDBOXD_")}
        self.env |= {"SANDBOXD_URL": self.url, "SANDBOXD_DATA_DIR": str(self.data_dir)}
        self.env |= cluster.env if cluster else {}
        self.cluster = cluster
        self.settings = {
            **(cluster.settings if cluster else {}),
            "port": port,
            "base_image": images.BASE_IMAGE,
            "reconcile_interval": 1,
            "min_free_mb": 0,
            "pool_size": 0,
            **settings,
        }
        self.process = None
        self._installations = set()

    def start(
        self, command=(sys.executable, "-m", "sandboxd", "serve"), env=None, ready=True, launch=Program
    ):
        images.default()
        with self.log_file.open("a") as log:
            env = self.env | variables(self.settings) | (env or {})
            self.process = launch(command, env=env, stdout=log, stderr=log, cwd=self.log_file.parent)
        wait_for(lambda: self.is_ready() if ready else self._health(), timeout=300)
        if ready:
            assert self.installation  # remembered, in case a test takes the database away
        self.token = self.settings.get("token") or (self.data_dir / "token").read_text().strip()
        self.client = Client(self.url, self.token)
        headers = {"authorization": f"Bearer {self.token}"}
        self.http = httpx2.Client(base_url=f"{self.url}/v1", headers=headers, timeout=300, trust_env=False)
        return self

    @contextmanager
    def serving(self):
        """For a fixture that tests share. Its log must have no traceback at the end."""
        try:
            yield self.start()
            assert "Traceback" not in self.log and "its guest reports" not in self.log, self.log
        finally:
            print(self.log if self.process else "")
            self.close()

    @contextmanager
    def on_engine(self, url):
        """Run against another engine for a while, and leave nothing on it."""
        try:
            yield self.start(env={"DOCKER_HOST": url})
        finally:
            self.kill()
            wait_for(lambda: remove_all(self.installation, docker.APIClient(url)))

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait(60)

    def restart(self):
        self.stop()
        return self.start()

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def installation(self):
        [(found,)] = self.sql("SELECT id FROM installation")
        self._installations.add(found)
        return found

    def sql(self, statement, **parameters):
        url = self.settings.get("database_url") or f"sqlite:///{self.data_dir}/sandboxd.db"
        with create_engine(url, poolclass=NullPool).begin() as db:
            result = db.execute(text(statement), parameters)
            return list(map(tuple, result)) if result.returns_rows else None

    @cached_property
    def objects(self):
        """The store, whichever kind it is."""
        with mock.patch.dict(os.environ, self.env):
            return open_store(self.settings.get("store_url"), self.data_dir)

    def stored_bytes(self):
        folders = ("packs", "snapshots", "sandboxes", "images")
        return sum(size for folder in folders for _, size in self.objects.list(folder))

    def containers(self, box=None):
        """Those of one sandbox, or all of the installation's but the network helper."""
        return [each for each in self._containers(box) if "-helper-" not in each.name]

    def helpers(self):
        return [each for each in self._containers(None) if "-helper-" in each.name]

    def _containers(self, box):
        filters = {"label": f"sandboxd.installation={self.installation}"}
        filters |= {"name": f"sandboxd-{box.info().id}"} if box else {}
        while True:
            try:
                return images.engine().containers.list(all=True, filters=filters, ignore_removed=True)
            except docker.errors.APIError as error:
                if "no such container" not in error.explanation:  # Podman's 500 during a removal
                    raise

    def close(self):
        """End the daemon, and remove its containers and volumes."""
        if self.process:
            self.kill()
        with suppress(exc.DBAPIError, ValueError):
            assert self.installation
        for installation in self._installations:
            if self.cluster:
                self.cluster.clear(installation)
            else:
                wait_for(lambda installation=installation: remove_all(installation))

    def is_ready(self):
        return self._health() == 200

    def _health(self):
        assert self.process.poll() is None, f"the daemon exited:\n{self.log}"
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{self.url}/healthz", trust_env=False, timeout=60, verify=False).status_code
        return None


def remove_all(installation, api=None):
    api, ours = api or images.engine().api, {"label": f"sandboxd.installation={installation}"}
    with suppress(docker.errors.APIError):  # the engine may still be busy with a killed daemon's call
        for container in api.containers(all=True, filters=ours):
            api.remove_container(container["Id"], force=True, v=True)
        for volume in api.volumes(ours)["Volumes"] or []:
            api.remove_volume(volume["Name"])
        for tag in (tag for image in api.images() for tag in image["RepoTags"] or []):
            if "sandboxd-template-" in tag and installation in tag:
                api.remove_image(tag, force=True)
        return True
    return False
