"""What benchmarks run on. Each part is started when it is first asked for."""

import subprocess
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tests.support import images
from tests.support.daemon import Daemon, wait_for
from tests.support.services import Minio
from tests.support.sites import Sites

from . import peers

POOL_SIZE = 2


class Bench:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack

    @cached_property
    def image(self) -> str:
        return peers.image()

    @cached_property
    def daemon(self) -> Daemon:
        return self.new_daemon("default", **self.stack.enter_context(Sites(self.folder)).settings)

    @cached_property
    def unpooled(self) -> Daemon:
        return self.new_daemon("unpooled", pool_size=0)

    @cached_property
    def minio(self) -> Minio:
        return self.stack.enter_context(Minio())

    @cached_property
    def on_s3(self) -> Daemon:
        return self.new_daemon("s3", self.minio.env, store_url=self.minio.new_url(), cache_mb=0)

    def new_daemon(self, name: str, env: dict[str, str] | None = None, **settings: object) -> Daemon:
        settings = {"reconcile_interval": 10, "pool_size": POOL_SIZE, "image": self.image} | settings
        daemon = Daemon(self.folder / name, **settings)
        daemon.env = {key: value for key, value in daemon.env.items() if not key.startswith("AWS_")} | (
            env or {}
        )
        self.stack.callback(daemon.close)
        daemon.start(launch=subprocess.Popen)  # as users do, so that its memory is its own
        wait_for(lambda: "Stored the files of image" in daemon.log and not _named(daemon, "image"), 600)
        return settled(daemon)


def settled(daemon: Daemon, pools: int = 1) -> Daemon:
    """Once the pools of that many images are full, and so nothing goes on in the background."""

    def is_full() -> bool:
        waiting = [each for each in _named(daemon, "pool") if each["State"] == "running"]
        tops = [images.engine().api.top(each["Id"])["Processes"] for each in waiting]
        return (
            sum(len(processes) == 3 for processes in tops) >= pools * daemon.settings["pool_size"]
        )  # with a bash

    wait_for(is_full)
    return daemon


def _named(daemon: Daemon, kind: str) -> list[dict]:
    filters = {"label": f"sandboxd.installation={daemon.installation}", "name": f"sandboxd-{kind}-"}
    return images.engine().api.containers(all=True, filters=filters)
