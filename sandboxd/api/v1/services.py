from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...errors import InvalidRequestError
from ...link import parse
from ...models import Encoding, Name, Page, ServiceInfo
from ...service import peek, services
from ...service.at_most_once import change
from ..middleware.permissions import check_not_read_only, reads, uses
from ..streaming import NDJSON, ndjson
from .parameters import Ctx, Offset, SandboxName, Wake, grant_of, note_caller, wakes
from .strict_route import StrictRoute

router = APIRouter(prefix="/sandboxes/{name}/services", tags=["services"], route_class=StrictRoute)


@router.get("")
@reads
async def list_services(ctx: Ctx, name: SandboxName) -> Page[ServiceInfo]:
    """Wakes nothing. The setting `services` adds, changes and removes them."""
    return Page(items=await services.list_services(ctx, name), next_cursor=None)


@router.post("/{service}/restart")
@uses
async def restart_service(ctx: Ctx, name: SandboxName, service: Name, request: Request) -> ServiceInfo:
    await services.check_service(ctx, name, service)
    await note_caller(request, name)
    return parse(ServiceInfo, await change(ctx, name, "restart_service", name=service))


@router.get("/{service}/logs", response_class=Response, responses={200: {"content": {NDJSON: {}}}})
@reads
async def read_service_log(
    ctx: Ctx,
    name: SandboxName,
    service: Name,
    request: Request,
    offset: Offset = 0,
    follow: Annotated[bool, Query(description="Go on with new output as it comes.")] = False,
    encoding: Encoding = "utf-8",
    wake: Wake = True,
) -> Response:
    """Both of its streams, as `stdout` events."""
    await services.check_service(ctx, name, service)
    if not wakes(request, wake):
        if follow:
            check_not_read_only(grant_of(request))
            raise InvalidRequestError(
                "invalid_request", "`follow` is a use of the sandbox, so it needs `wake`."
            )
        return ndjson(peek.service_log(ctx, name, service, offset, encoding))
    return ndjson(services.read_service_log(ctx, name, service, offset, encoding, follow=follow))
