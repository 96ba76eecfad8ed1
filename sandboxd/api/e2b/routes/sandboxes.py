"""Creating, finding, pausing, forking and killing sandboxes."""

import asyncio
import math
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

from pydantic import AwareDatetime, Field, TypeAdapter
from starlette.responses import Response

from ....errors import ConflictError, NotFoundError, PermissionDeniedError
from ....models import (
    Changes,
    DeadlineRequest,
    ExposeRequest,
    ForkRequest,
    SandboxInfo,
    Settings,
    Text,
)
from ....names import is_name
from ....service import forks, network, sandboxes, stats
from ....service.network import EVERY_PORT
from ....service.new_sandboxes import Extras
from ....service.settings import change, set_deadline
from ...middleware.permissions import Rule
from ...problems import EXPECTED_ERRORS, problem
from ...translation.calls import Body, json_reply
from ...translation.options import NEVER_IDLE, first_template, new_name, set_policy, to_labels
from .. import settings
from ..calls import Call, Style, new_router, no_content
from ..settings import (
    ALIASES,
    DEFAULT_TIMEOUT,
    NetworkUpdate,
    NewSandbox,
    Retention,
    Sizes,
    Timeout,
    is_awake,
)
from .snapshots import find_snapshot

router = new_router()
_METADATA = TypeAdapter(Annotated[dict[Text, Text], Field(max_length=64)])


class _Connect(Sizes):
    timeout: Timeout = DEFAULT_TIMEOUT
    memory: bool = True


class _NewTimeout(Body):
    timeout: Timeout


class _NewRetention(Body):
    paused_retention_seconds: Retention | None


class _Pause(Body):
    memory: bool = True
    require_healthy_guest: bool = False  # every pause does


class _Fork(Body):
    timeout: Timeout = DEFAULT_TIMEOUT
    count: Annotated[int, Field(ge=1, le=20)] = 1


class _Search(Body):
    metadata: Text = ""
    state: Literal["running", "paused", "running,paused", "paused,running"] | None = None
    order: Literal["asc", "desc"] = "desc"
    started_after: AwareDatetime | None = None
    template: Text | None = None
    next_token: Text | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class _Period(Body):
    start: int = 0
    end: int | None = None


@router.add("POST", "/sandboxes", Style.API, Rule.CHANGES)
@router.add("POST", "/v2/sandboxes", Style.API, Rule.CHANGES)
async def create_sandbox(call: Call) -> Response:
    body = await call.body(NewSandbox)
    name = call.caller.audit_sandbox = new_name(call, "e2b")
    wanted, extras = body.settings(name), body.extras()
    Settings.model_validate(wanted)  # before a build is waited for
    complete = Settings.model_validate(wanted | await _find_source(call, body.template_id))
    info, _ = await sandboxes.get_or_create(
        call.caller, name, complete, start=True, only_new=False, extras=extras
    )
    return json_reply(_connection(call, info), 201)


@router.add("POST", "/sandboxes/{sandbox}/connect", Style.API)
@router.add("POST", "/v2/sandboxes/{sandbox}/connect", Style.API)
async def connect_sandbox(call: Call) -> Response:
    """Wake the sandbox. A deadline is only extended, and a sandbox that has none gets none."""
    body, caller, name = await call.body(_Connect), call.caller, call.name
    info = await sandboxes.get(caller, name)
    if not (was_awake := is_awake(info)):
        if not body.memory:
            await sandboxes.stop_sandbox(caller, name, and_evict=False)
        if limits := body.limits():
            info = await change(caller, name, Changes.model_validate(limits))
    await sandboxes.wake_sandbox(caller, name)
    if deadline := info.deadline:
        wanted = datetime.now(UTC) + timedelta(seconds=body.timeout)
        if not (was_awake and deadline.at and deadline.at >= wanted):
            await set_deadline(caller, name, DeadlineRequest(seconds=body.timeout, action=deadline.action))
    return json_reply(_connection(call, info), 200 if was_awake else 201)


@router.add("GET", "/v2/sandboxes", Style.API, Rule.FILTERS)
async def list_sandboxes(call: Call) -> Response:
    query = call.query(_Search)
    pairs = parse_qsl(query.metadata, keep_blank_values=True)  # the SDK quotes each key and value twice
    metadata = _METADATA.validate_python({unquote(key): unquote(value) for key, value in pairs})
    wanted = sandboxes.Filter(
        labels=list(to_labels(metadata).items()),
        awake={"running": True, "paused": False}.get(query.state or ""),
        templates=[query.template, ALIASES.get(query.template, query.template)] if query.template else [],
        created_after=query.started_after,
    )
    page = await sandboxes.search(
        call.caller, wanted, query.next_token, query.limit, ascending=query.order == "asc"
    )
    return json_reply([settings.describe(info) for info in page.items], next_token=page.next_cursor)


@router.add("GET", "/sandboxes/{sandbox}", Style.API, Rule.READS)
async def read_sandbox(call: Call) -> Response:
    info = await sandboxes.get(call.caller, call.name)
    policies = settings.describe_policies(info, await _every_port(call))
    return json_reply(settings.describe(info) | policies | {"domain": call.domain})


@router.add("GET", "/health", Style.HTTP, Rule.READS)
async def check_health(call: Call) -> Response:
    await _get_awake(call)
    return no_content()


@router.add("DELETE", "/sandboxes/{sandbox}", Style.API, Rule.CHANGES)
async def kill_sandbox(call: Call) -> Response:
    await sandboxes.delete_sandbox(call.caller, call.name, purge=False)
    return no_content()


@router.add("POST", "/sandboxes/{sandbox}/timeout", Style.API)
async def set_timeout(call: Call) -> Response:
    """Move the deadline. A sandbox that had none is paused at this one, so that it keeps its files."""
    body, deadline = await call.body(_NewTimeout), (await _get_awake(call)).deadline
    request = DeadlineRequest(seconds=body.timeout, action=deadline.action if deadline else "pause")
    await set_deadline(call.caller, call.name, request)
    return no_content()


@router.add("PUT", "/sandboxes/{sandbox}/paused-retention", Style.API, Rule.CHANGES)
async def set_paused_retention(call: Call) -> Response:
    body = await call.body(_NewRetention)
    await change(call.caller, call.name, Changes(delete_after=body.paused_retention_seconds))
    return no_content()


@router.add("POST", "/sandboxes/{sandbox}/pause", Style.API, Rule.CHANGES)
async def pause_sandbox(call: Call) -> Response:
    body = await call.body(_Pause)
    if not is_awake(await sandboxes.get(call.caller, call.name)):
        raise ConflictError("already_paused", "The sandbox is paused already.")
    if body.memory:
        await sandboxes.pause_sandbox(call.caller, call.name)
    else:
        await sandboxes.stop_sandbox(call.caller, call.name, and_evict=False)
    return no_content()


@router.add("POST", "/sandboxes/{sandbox}/fork", Style.API, Rule.CHANGES)
async def fork_sandbox(call: Call) -> Response:
    """Fork and start each copy. Each has an outcome of its own."""
    body, caller = await call.body(_Fork), call.caller
    original = await sandboxes.get(caller, call.name)
    deadline = DeadlineRequest(
        seconds=body.timeout, action=original.deadline.action if original.deadline else "delete"
    )
    extras = Extras(deadline, {EVERY_PORT: exposed} if (exposed := await _every_port(call)) else None)

    async def fork(name: str) -> dict[str, Any]:
        try:
            await _fork_and_start(call, name, original.env, extras)
            return {"sandbox": _connection(call, await sandboxes.get(caller, name))}
        except EXPECTED_ERRORS as error:
            return {"error": {"code": problem(error).status, "message": problem(error).detail}}

    names = [new_name(call, "e2b", f"fork {call.name} {number}") for number in range(body.count)]
    return json_reply(await asyncio.gather(*map(fork, names)), 201)


@router.add("PUT", "/sandboxes/{sandbox}/network", Style.API, Rule.CHANGES)
async def update_network(call: Call) -> Response:
    body = await call.body(NetworkUpdate)
    await set_policy(call, body.network(body.allow_internet_access) or {"mode": "public"}, body.secrets())
    return no_content()


@router.add("GET", "/sandboxes/{sandbox}/metrics", Style.API, Rule.READS)
async def read_metrics(call: Call) -> Response:
    """Answer with one sample of the present, since no history is kept."""
    period, now = call.query(_Period), datetime.now(UTC)
    info, seconds = await sandboxes.get(call.caller, call.name), int(now.timestamp())
    in_period = period.start <= seconds and (period.end is None or seconds <= period.end + 5)
    if not (in_period and is_awake(info)):
        return json_reply([])
    used = await stats.get(call.caller, call.name)
    sample = {
        "timestamp": now,
        "timestampUnix": seconds,
        "cpuCount": math.ceil(info.cpus),
        "cpuUsedPct": min(100, 100 * (used.cpu or 0) / info.cpus),
        "memUsed": used.memory_bytes or 0,
        "memTotal": info.memory_mb << 20,
        "memCache": 0,
        "diskUsed": used.disk_bytes or 0,
        "diskTotal": (info.disk_mb or 0) << 20,
    }
    return json_reply([sample])


async def _fork_and_start(call: Call, name: str, env: dict[str, str], extras: Extras) -> None:
    """Make a fork. A call that is repeated finds its earlier fork."""
    request = ForkRequest(
        name=name, env=env | settings.own_variables(name), inherit_secrets=True, **NEVER_IDLE
    )
    try:
        await forks.fork(call.caller, call.name, request, extras, start=True)
    except ConflictError as error:
        if error.code != "name_taken":
            raise


async def _every_port(call: Call) -> ExposeRequest | None:
    """Return how all of the sandbox's ports are exposed, or None if they are not."""
    exposed = (await network.list_ports(call.caller, call.name)).items
    return next((ExposeRequest(public=p.public, host=p.host) for p in exposed if p.port == EVERY_PORT), None)


async def _get_awake(call: Call) -> SandboxInfo:
    if not is_awake(info := await sandboxes.get(call.caller, call.name)):
        raise NotFoundError("sandbox_not_found", "It is paused. Connect to it first.")
    return info


async def _find_source(call: Call, reference: str) -> dict[str, str]:
    """Return the setting that names the template or the snapshot. A template of that name comes first."""
    name = reference.removesuffix(":default").removesuffix(":latest")
    try:
        if not is_name(name):
            raise NotFoundError("template_not_found", f"There is no template {name!r}.")
        return {"template": await first_template(call, [name, ALIASES[name]] if name in ALIASES else [name])}
    except (NotFoundError, PermissionDeniedError):
        if snapshot := await find_snapshot(call, name):
            return {"from_snapshot": snapshot.id}
        raise


def _connection(call: Call, info: SandboxInfo) -> dict[str, Any]:
    """Return what the SDK needs to call into a sandbox."""
    token_id = call.caller.grant.id
    return settings.describe(info) | {
        "domain": call.domain,
        "envdAccessToken": call.keys.issue(token_id, info.id, "use"),
        "trafficAccessToken": call.keys.issue(token_id, info.id, "visit"),
    }
