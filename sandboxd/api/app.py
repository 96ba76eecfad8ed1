"""Assembling the FastAPI app. `daemon.run` wraps it in `RequestLog`, and adds the limit on headers."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ..lifecycle import Context
from ..models import Problem
from ..service import monitoring
from ..service.sandbox_keys import SandboxKeys
from ..web import BrowserAuth
from . import problems, schema
from .dialects import DialectMiddleware
from .middleware.auth import AuthMiddleware
from .previews import PreviewMiddleware
from .v1 import (
    access,
    code,
    commands,
    events,
    files,
    fleet,
    network,
    sandboxes,
    services,
    snapshots,
    stats,
    store,
    templates,
    terminals,
)

RESOURCES = (
    commands,
    files,
    sandboxes,
    stats,
    services,
    terminals,
    code,
    network,
    snapshots,
    store,
    access,
    templates,
    fleet,
    events,
)


def create_app(ctx: Context, token: str, browser_auth: BrowserAuth) -> FastAPI:
    app = FastAPI(
        title="sandboxd",
        version=version("sandboxd"),
        docs_url=None,  # these pages load scripts from other sites
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": Problem, "description": "An error"}},
    )
    for resource in RESOURCES:
        app.include_router(resource.router, prefix="/v1")

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """Check readiness. Answers 200 while sandboxes can be created, and otherwise 503 with the reason."""
        await monitoring.check_health(ctx)
        return {"status": "ok"}

    @app.get("/livez", openapi_extra={"security": []})
    async def alive() -> dict[str, str]:
        """Check liveness. Answers 200 as long as the daemon answers at all."""
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    async def read_metrics() -> Response:
        return Response(await monitoring.metrics_text(ctx), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.add_middleware(AuthMiddleware, ctx=ctx, browser_auth=browser_auth)
    keys = SandboxKeys(ctx, token)
    app.add_middleware(PreviewMiddleware, ctx=ctx, token=token, keys=keys)
    app.add_middleware(DialectMiddleware, ctx=ctx, token=token, keys=keys)  # added last, so it runs first
    problems.install(app)

    generate = app.openapi
    app.openapi = cache(lambda: schema.complete(generate()))  # type: ignore[method-assign]
    return app
