"""Routes for templates."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...models import (
    BuildOutput,
    BuildRequest,
    BuiltImage,
    BuiltTemplate,
    Name,
    Page,
    Path,
    TemplateInfo,
    TemplateRequest,
)
from ...service import templates
from ..middleware.permissions import administers, filters
from ..schema import streams
from ..streaming import stream_or_last
from .parameters import TAR, ApiCaller, Cursor, Limit
from .strict_route import StrictRoute

router = APIRouter(prefix="/templates", tags=["templates"], route_class=StrictRoute)


@router.get("")
@filters
async def list_templates(caller: ApiCaller, cursor: Cursor = None, limit: Limit = 100) -> Page[TemplateInfo]:
    """List the templates that the token may use, newest first."""
    return await templates.search(caller, cursor, limit)


@router.put("/{name}", responses={201: {"model": TemplateInfo, "description": "Created"}})
@administers
async def put_template(
    caller: ApiCaller, name: Name, body: TemplateRequest, response: Response
) -> TemplateInfo:
    """Make a template from a sandbox or a snapshot. Replacing a template affects only new sandboxes."""
    info, is_new = await templates.put(caller, name, body)
    response.status_code = 201 if is_new else 200
    return info


@router.get("/{name}")
@filters
async def read_template(caller: ApiCaller, name: Name) -> TemplateInfo:
    """Show a template, and whether it is cached."""
    return await templates.get(caller, name)


@router.delete("/{name}", status_code=204)
@administers
async def delete_template(caller: ApiCaller, name: Name) -> None:
    """Delete a template. Its sandboxes keep all their files."""
    await templates.delete(caller, name)


@router.post("/{name}/prepare", response_model=BuiltTemplate, responses=streams(BuildOutput, BuiltTemplate))
@filters
async def prepare_template(caller: ApiCaller, name: Name, request: Request) -> Response:
    """Build a built-in template now, and not at its first use. With NDJSON, the output comes first."""
    return await stream_or_last(request, templates.prepare(caller, name))


@router.post("/{name}/build", response_model=BuiltTemplate, responses=streams(BuildOutput, BuiltTemplate))
@administers
async def build_template(caller: ApiCaller, name: Name, body: BuildRequest, request: Request) -> Response:
    """Make a template by running a script. With `Accept: application/x-ndjson`, its output comes first."""
    return await stream_or_last(request, templates.build(caller, name, body))


@router.post(
    "/{name}/image",
    response_model=BuiltImage,
    responses=streams(BuildOutput, BuiltImage),
    openapi_extra={"requestBody": {"content": {TAR: {"schema": {"type": "string", "format": "binary"}}}}},
)
@administers
async def build_template_image(
    caller: ApiCaller,
    name: Name,
    request: Request,
    dockerfile: Annotated[Path, Query(description="The Dockerfile's path in the archive.")] = "Dockerfile",
) -> Response:
    """Build a Dockerfile, whose context is the body. Give the resulting `image` to the template's build."""
    return await stream_or_last(request, templates.build_image(caller, name, request.stream(), dockerfile))
