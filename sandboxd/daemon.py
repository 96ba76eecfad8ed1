"""The daemon's start and stop."""

import asyncio
import fcntl
import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
import uvloop
from sqlalchemy import URL

from . import allocator
from .api import create_app
from .config import Config
from .db import Database
from .errors import ConflictError, DiskFullError, InvalidRequestError, UnavailableError
from .lifecycle import Context
from .lifecycle.reconciling import Reconciler
from .lifecycle.sweeping import sweep_forever
from .runtimes.docker import DockerRuntime
from .snapshots.repository import Repository
from .snapshots.stores import open_store

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
ADOPTION_SECONDS = 10


def serve(config: Config, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Run until SIGINT or SIGTERM. What waiting cannot mend is raised as a SandboxdError.

    `on_ready` is given the daemon's URL once sandboxes can be made.
    """
    allocator.tune()
    with claim(config.data_dir):
        token = config.token or _stored_token(config.data_dir / "token")
        repository = open_repository(config)
        runtime = DockerRuntime(config.base_image, config.pids_limit)
        with _listen(config.host, config.port) as listener:
            uvloop.run(run(Context(config, repository.db, runtime, repository), token, listener, on_ready))


def open_repository(config: Config) -> Repository:
    sqlite = URL.create("sqlite", database=str(config.data_dir / "sandboxd.db"))
    return Repository(open_store(config.store_url, config.data_dir), Database(config.database_url or sqlite))


@contextmanager
def claim(data_dir: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, so a crash leaves none behind."""
    try:
        data_dir.mkdir(0o700, parents=True, exist_ok=True)
        lock = (data_dir / "lock").open("a")
    except OSError as error:
        detail = f"The data folder {data_dir} cannot be used: {error.strerror}. Set SANDBOXD_DATA_DIR."
        raise InvalidRequestError("invalid_config", detail) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            detail = (
                f"Another sandboxd is using the data folder {data_dir}. Stop it, or set SANDBOXD_DATA_DIR."
            )
            raise ConflictError("already_running", detail) from None
        yield


async def run(ctx: Context, token: str, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    options = uvicorn.Config(
        create_app(ctx, token),
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(options)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    upkeep = asyncio.create_task(_keep_up(ctx, url, on_ready))
    upkeep.add_done_callback(lambda _: setattr(server, "should_exit", True))
    with server.capture_signals():  # held here, so that the signal is raised again only after we close
        try:
            await server._serve([listener])
        finally:
            failure = upkeep.exception() if upkeep.done() else None
            upkeep.cancel()
            await ctx.close()
    if failure:
        raise failure


async def _keep_up(ctx: Context, url: str, on_ready: Callable[[str], None]) -> None:
    reconciler = Reconciler(ctx)
    while True:
        try:
            await ctx.repository.threads(ctx.db.migrate)
            await ctx.repository.threads(ctx.repository.pair)
            await ctx.runtime.prepare(ctx.repository.installation)
            if mending := await reconciler.run():
                await asyncio.wait(mending, timeout=ADOPTION_SECONDS)  # so that the cap counts what runs
            break
        except (UnavailableError, DiskFullError) as error:
            if error.code == "image_unavailable":
                raise
            if str(error) != str(ctx.not_ready):
                log.error("%s Waiting for it.", error)
            ctx.not_ready = error
        await asyncio.sleep(RETRY_SECONDS)
    ctx.not_ready = None
    log.info("Ready at %s, with its data in %s", url, ctx.config.data_dir)
    on_ready(url)
    ctx.in_background("read the default image", _read_default_image(ctx))
    await asyncio.gather(sweep_forever(ctx), reconciler.run_forever())


async def _read_default_image(ctx: Context) -> None:
    """Ahead of time, so that the first stop does not wait for it."""
    image = await ctx.runtime.pull_image(ctx.config.image or ctx.runtime.default_image)
    await ctx.images.get(image.id)


def _stored_token(path: Path) -> str:
    if not path.exists() or not path.read_text(encoding="utf-8-sig").strip():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(32) + "\n")
    return path.read_text(encoding="utf-8-sig").strip()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        detail = f"Cannot listen on {host}:{port}: {error.strerror}. Set SANDBOXD_HOST or SANDBOXD_PORT."
        raise ConflictError("cannot_listen", detail) from error
