from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from ..db import index
from ..lifecycle import Context
from ..models import Problem
from ..web import BrowserAuth
from . import problems
from .metrics import add_metrics
from .middleware.auth import Gate
from .previews import Previews
from .v1 import access, commands, files, network, sandboxes, services, snapshots, stats, store, terminals
from .v1.parameters import Ctx


def create_app(ctx: Context, token: str, door: BrowserAuth) -> FastAPI:
    app = FastAPI(
        title="sandboxd",
        version=version("sandboxd"),
        docs_url=None,  # these pages load scripts from elsewhere
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": Problem, "description": "An error"}},
    )
    app.state.ctx = ctx
    for resource in (
        commands,
        files,
        sandboxes,
        stats,
        services,
        terminals,
        network,
        snapshots,
        store,
        access,
    ):
        app.include_router(resource.router, prefix="/v1")
    app.get("/healthz", openapi_extra={"security": []})(health)
    app.get("/livez", openapi_extra={"security": []})(alive)
    app.add_middleware(Gate, ctx=ctx, door=door)
    app.add_middleware(Previews, ctx=ctx, token=token)
    problems.install(app)
    add_metrics(app, ctx, door)

    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}]}

    app.openapi = openapi  # type: ignore[method-assign]
    return app


async def alive() -> dict[str, str]:
    """200 as long as the daemon answers at all."""
    return {"status": "ok"}


async def health(ctx: Ctx) -> dict[str, str]:
    """200 while sandboxes can be made; otherwise 503, with the reason."""
    if ctx.not_ready:
        raise ctx.not_ready.with_traceback(None)
    await ctx.runtime.ping()
    await ctx.ping_store()
    await ctx.db(index.installation)
    return {"status": "ok"}
