"""A daemon on PostgreSQL and MinIO, and the faults that can be done to it."""

import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import docker
import httpx2

from tests.support import images
from tests.support.daemon import Daemon, wait_for
from tests.support.proxy import Proxy
from tests.support.services import Minio, Postgres

from .callers import FOLDER
from .changing_image import ChangingImage
from .model import Violation

POOL_SIZE = 1
DAEMON_FAULTS = ("kill_daemon", "kill_daemon_without_store")
OTHER_FAULTS = (
    *["kill_container"] * 3,
    "cut_store",
    "hang_store",
    "cut_database",
    "remove_image",
    "rebuild_image",
)


@contextmanager
def rigged(folder):
    for name in [name for name in os.environ if name.startswith("AWS_")]:  # they could lead to a real account
        del os.environ[name]
    with ExitStack() as stack:
        rig = Rig(folder, stack.enter_context(Postgres()), stack.enter_context(Minio()))
        for close in (rig.changing.close, rig.store.down, rig.database.down, rig.daemon.close):
            stack.callback(close)
        rig.start()
        rig.label = f"sandboxd.installation={rig.daemon.installation}"
        yield rig


class Rig:
    def __init__(self, folder, postgres, minio):
        # A VOLUME makes the engine add a volume to each container, which is one more thing to leak.
        self.images = [images.busybox(), images.build(f"FROM {images.busybox()}\nVOLUME {FOLDER}")]
        self.changing = ChangingImage()
        self.images.append(self.changing.tag)
        self.store = Proxy(socket.AF_INET, (minio.host, minio.port))
        self.database = Proxy(socket.AF_INET, (postgres.host, postgres.port))
        self.daemon = Daemon(
            folder,
            image=self.images[0],
            database_url=postgres.new_url().replace(f":{postgres.port}/", f":{self.database.port}/"),
            store_url=minio.new_url(),
            pool_size=POOL_SIZE,
            max_kept=8,
            gc_interval=15,
        )
        self.daemon.env |= minio.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.store.port}"}
        self.volumes = set()  # all that a container was seen to have

    def start(self):
        self.daemon.start(launch=subprocess.Popen)  # the launcher's imports would count as its memory

    def containers(self):
        found = images.engine().api.containers(all=True, filters={"label": self.label})
        self.volumes |= {mount["Name"] for each in found for mount in each["Mounts"] if mount.get("Name")}
        return found

    # The faults. Each is over when it returns, and one that finds nothing to harm returns False.

    def kill_daemon(self, random):
        self._kill_daemon()
        self.start()

    def kill_daemon_without_store(self, random):
        with _cut(self.store, random):
            time.sleep(2)  # so that saves have failed
            self._kill_daemon()
        self.start()

    def kill_container(self, random):
        running = [each["Id"] for each in self.containers() if each["State"] == "running"]
        with suppress(docker.errors.APIError, IndexError):  # it may have stopped meanwhile
            return images.engine().api.kill(random.choice(running))
        return False

    def cut_store(self, random):
        with _cut(self.store, random):
            pass

    def hang_store(self, random):
        """It takes requests and answers none, at times for longer than the daemon waits."""
        over = threading.Event()
        self.store.inspect = lambda data: not over.wait()
        try:
            time.sleep(random.uniform(2, 15))
            httpx2.get(f"{self.daemon.url}/livez", trust_env=False, timeout=30)
        except httpx2.TimeoutException:
            raise Violation("The daemon does not answer while the store hangs") from None
        finally:
            over.set()

    def remove_image(self, random):
        self.changing.remove()
        time.sleep(random.uniform(0.5, 4))
        self.changing.rebuild()

    def rebuild_image(self, random):
        self.changing.rebuild()

    def cut_database(self, random):
        with _cut(self.database, random):
            pass

    def _kill_daemon(self):
        """Its successor is refused until PostgreSQL has noticed."""
        self.daemon.kill()
        wait_for(lambda: not self.daemon.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'"))


@contextmanager
def _cut(proxy, random):
    proxy.down()
    try:
        yield
        time.sleep(random.uniform(0.5, 4))
    finally:
        proxy.up()
