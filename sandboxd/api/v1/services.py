"""Routes for a sandbox's services."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from ...models import Encoding, EndEvent, Name, OutputEvent, Page, ServiceInfo
from ...service import services
from ..middleware.permissions import reads, uses
from ..schema import streams
from ..streaming import ndjson
from .parameters import ApiCaller, Offset, SandboxName, Wake
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/services", tags=["services"], route_class=StrictRoute)


@router.get("")
@reads
async def list_services(caller: ApiCaller, name: SandboxName) -> Page[ServiceInfo]:
    """List the services without waking the sandbox. To change them, change the setting `services`."""
    return await services.list_all(caller, name)


@router.post("/{service}/restart")
@uses
async def restart_service(caller: ApiCaller, name: SandboxName, service: Name) -> ServiceInfo:
    """Stop a service and start it again."""
    return await services.restart(caller, name, service)


@router.get("/{service}/logs", response_class=Response, responses=streams(OutputEvent, EndEvent))
@reads
async def read_service_log(
    caller: ApiCaller,
    name: SandboxName,
    service: Name,
    offset: Offset = 0,
    follow: Annotated[bool, Query(description="Keep streaming new output as it comes.")] = False,
    encoding: Encoding = "utf-8",
    wake: Wake = True,
) -> Response:
    """Stream a service's output. Both its stdout and its stderr come as `stdout` events."""
    return ndjson(await services.read_log(caller, name, service, offset, encoding, follow=follow, wake=wake))
