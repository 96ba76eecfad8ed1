"""The daemon's start and stop."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import uvicorn
import uvloop

from . import allocator
from .access import TOKEN_FORM
from .api import create_app
from .api.middleware.http_limits import BoundedHttp
from .api.middleware.request_log import RequestLog
from .api.tunnel import TunnelAwareWebSocket
from .config import Config
from .dashboard import add_console
from .db.lease import Kind, LeaseLostError
from .errors import AtCapacityError, ConflictError, DiskFullError, InvalidRequestError, UnavailableError
from .installation import connect, open_installation
from .lifecycle import Context
from .lifecycle.background.autosave import autosave_forever
from .lifecycle.background.deadlines import enforce_deadlines_forever
from .lifecycle.background.events import prune_events_forever
from .lifecycle.background.expiry import Expiry
from .lifecycle.background.gc import collect_forever
from .lifecycle.background.idle import stop_idle_forever
from .lifecycle.background.layers import keep_layers_forever
from .lifecycle.background.paused import PausedWatcher
from .lifecycle.background.reconcile import Reconciler
from .lifecycle.background.refill import refill_forever
from .lifecycle.background.webhooks import deliver_forever
from .lifecycle.daemons import daemons_for
from .network.gateway import Gateway
from .runtimes import Runtime
from .runtimes.docker import DockerRuntime
from .service import peers
from .snapshots.pairing import check_not_behind, pair
from .web import BrowserAuth

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
RECONNECT_SECONDS = 10

OnReady = Callable[[str, str], None]


def serve(config: Config, on_ready: OnReady = lambda url, link: None) -> None:
    """Run the daemon until SIGINT or SIGTERM.

    `on_ready` gets the daemon's URL and a link to its console, once sandboxes can be created.
    An outage is waited out, and any other problem is raised as a SandboxdError. After a LeaseLostError the
    process must exit, because its threads may still be at work.
    """
    if TOKEN_FORM.fullmatch(config.token or ""):  # clients take theirs from the same variable
        detail = (
            "SANDBOXD_TOKEN holds a limited token, which would become the operator's. "
            "Unset it, or set the daemon's own."
        )
        raise InvalidRequestError("invalid_config", detail)
    allocator.tune()
    with open_installation(config, config.lease_seconds()) as repository:
        token = config.token or _stored_key(config.data_dir / "token")
        secret_key = config.secret_key or _stored_key(config.data_dir / "secret-key")
        daemons = daemons_for(repository)
        runtime = _runtime(config, daemons.tag)
        with _listen(config.host, config.port) as listener:
            gateway = Gateway(config, repository.db, secret_key, listener.getsockname()[1])
            ctx = Context(config, runtime, repository, gateway, daemons)
            gateway.connect_peer = partial(peers.connect, ctx)
            uvloop.run(run(ctx, token, listener, on_ready))


def _runtime(config: Config, daemon_tag: str) -> Runtime:
    if config.runtime == "docker":
        return DockerRuntime(
            config.base_image,
            config.pids_limit,
            config.direct_network,
            daemon_tag,
            config.allow_ptrace,
            config.egress_redirect,
        )
    if not find_spec("kubernetes"):
        detail = "The Kubernetes client is not installed. Install sandboxd with its extra: '.[kubernetes]'."
        raise InvalidRequestError("invalid_config", detail)
    from .runtimes.kubernetes import KubernetesRuntime, Options

    return KubernetesRuntime(
        Options.of(config),
        config.base_image,
        config.allow_ptrace,
        config.egress_redirect,
    )


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, ctx: Context) -> None:
        super().__init__(config)
        self._ctx = ctx

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._ctx.close()  # first, so that calls in flight are answered with the reason
        await super().shutdown(sockets)


async def run(ctx: Context, token: str, listener: socket.socket, on_ready: OnReady) -> None:
    browser_auth = BrowserAuth("console", token, ctx.config.allowed_hosts, ctx.tokens)
    app = create_app(ctx, token, browser_auth)
    add_console(app, browser_auth)
    options = uvicorn.Config(
        RequestLog(app),
        http=BoundedHttp,
        ws=TunnelAwareWebSocket,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,  # a preview's response has its own
        ws_per_message_deflate=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )
    server = _Server(options, ctx)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    supervisor = ctx.tasks.spawn(_supervise(ctx, url, lambda: on_ready(url, browser_auth.link(url))))
    supervisor.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])
    if not supervisor.cancelled():
        supervisor.result()


async def _supervise(ctx: Context, url: str, on_ready: Callable[[], None]) -> None:
    """Lock the database, and run everything besides the HTTP server. An error here ends the daemon."""
    await _retry_until_available(ctx, lambda: ctx.repository.threads(ctx.db.claim))
    await ctx.daemons.start()
    duties = ctx.daemons.run(ctx.sessions.refresh_soon), _run_loops(ctx, url, on_ready)
    await asyncio.gather(*map(ctx.tasks.spawn, duties))


async def _retry_until_available(ctx: Context, step: Callable[[], Awaitable[None]]) -> None:
    """Retry a step of the start-up while the database, store or engine is down. Requests get the reason."""
    while True:
        try:
            return await step()
        except (UnavailableError, DiskFullError, AtCapacityError) as error:
            if error.code == "image_unavailable" or isinstance(error, LeaseLostError):
                raise
            if str(error) != str(ctx.not_ready):
                log.error("%s Waiting for it.", error)
            ctx.not_ready = error
        await asyncio.sleep(RETRY_SECONDS)


async def _start_up(ctx: Context, reconciler: Reconciler) -> None:
    repository, runtime = ctx.repository, ctx.runtime
    async with ctx.daemons.lock(Kind.START):
        for step in (connect, pair):
            await repository.threads(step, repository)
    await repository.threads(check_not_behind, repository)
    async with ctx.daemons.lock(Kind.START) if runtime.shares_guest_volume else nullcontext():
        await runtime.prepare(repository.identity.id)
    host_id = ctx.gateway.keys.derive("place", runtime.name, runtime.host_id, ctx.config.token or "")
    await ctx.daemons.join(host_id.hex())
    if repairs := await reconciler.run():
        await asyncio.wait(repairs, timeout=RECONNECT_SECONDS)  # so that the cap counts what is running


async def _run_loops(ctx: Context, url: str, on_ready: Callable[[], None]) -> None:
    reconciler = Reconciler(ctx)
    await _retry_until_available(ctx, lambda: _start_up(ctx, reconciler))
    allocator.freeze_gc()
    ctx.not_ready = None
    log.info("Ready at %s, with its data in %s", url, ctx.config.data_dir)
    on_ready()
    ctx.tasks.background("read the default image", _read_default_image(ctx))
    await asyncio.gather(
        stop_idle_forever(ctx),
        enforce_deadlines_forever(ctx),
        PausedWatcher(ctx).run_forever(),
        autosave_forever(ctx),
        collect_forever(ctx),
        refill_forever(ctx),
        reconciler.run_forever(),
        keep_layers_forever(ctx),
        Expiry(ctx).run_forever(),
        deliver_forever(ctx),
        prune_events_forever(ctx),
        ctx.gateway.log.flush_forever(),
        ctx.audit.flush_forever(),
        ctx.tokens.refresh_forever(),
        allocator.trim_forever(),
    )


async def _read_default_image(ctx: Context) -> None:
    """Prepare the default image in advance, so that the first wake and the first stop do not wait for it."""
    image = await ctx.runtime.pull_image(ctx.config.image or ctx.runtime.default_image)
    ctx.pool.want(image, always=True)
    await ctx.images.get(image.id)


def _stored_key(path: Path) -> str:
    """Read a key from a file, after generating one if the file is missing or empty."""
    if not path.exists() or not path.read_text(encoding="utf-8-sig").strip():
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            print(secrets.token_urlsafe(32), file=file, flush=True)
            os.fsync(file.fileno())
    return path.read_text(encoding="utf-8-sig").strip()


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        detail = f"Cannot listen on {host}:{port}: {error.strerror}. Set SANDBOXD_HOST or SANDBOXD_PORT."
        raise ConflictError("cannot_listen", detail) from error
