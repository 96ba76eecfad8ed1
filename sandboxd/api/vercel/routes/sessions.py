"""Reading, extending and stopping sessions, and changing their network policy."""

from starlette.responses import Response

from ....errors import NotFoundError, SandboxdError
from ....models import Name
from ....service import sandboxes, sessions
from ....service.sessions import SessionView
from ....service.settings import extend_deadline
from ...middleware.permissions import Rule
from ...translation.calls import Body, json_reply
from ...translation.options import set_policy
from ..calls import SESSION, Call, PageQuery, Target, new_router
from ..policies import Policy
from ..replies import describe_routes, describe_sandbox, describe_session, page_reply
from ..settings import Duration

router = new_router()


class _Search(PageQuery):
    name: Name | None = None


class _Extension(Body):
    duration: Duration


@router.add("GET", "/sandboxes/sessions", Target.NO_SESSION, Rule.FILTERS)
async def list_sessions(call: Call) -> Response:
    query = call.query(_Search)
    views, next_cursor = await sessions.search(
        call.caller, query.name, query.cursor, query.limit, ascending=query.sort_order == "asc"
    )
    return page_reply("sessions", [describe_session(view) for view in views], next_cursor)


@router.add("GET", SESSION, Target.ANY_SESSION, Rule.READS)
async def read_session(call: Call) -> Response:
    return _reply(call.view)


@router.add("POST", f"{SESSION}/stop", Target.ANY_SESSION, Rule.CHANGES)
async def stop_session(call: Call) -> Response:
    """Stop the session, unless it has ended. A later session of its sandbox goes on."""
    await call.body(Body)
    try:
        await sandboxes.stop_sandbox(call.caller, call.name, and_evict=False)
    except SandboxdError as error:
        if error.code != "session_ended":
            raise
    view = await read_again(call)
    try:
        latest = await sessions.get_latest(call.caller, call.name)
    except NotFoundError:
        latest = view
    return _reply(view, sandbox=describe_sandbox(latest))


@router.add("POST", f"{SESSION}/extend-timeout", Target.OPEN_SESSION)
async def extend_timeout(call: Call) -> Response:
    await extend_deadline(call.caller, call.name, (await call.body(_Extension)).duration / 1000)
    return _reply(await read_again(call))


@router.add("POST", f"{SESSION}/network-policy", Target.OPEN_SESSION, Rule.CHANGES)
async def update_network_policy(call: Call) -> Response:
    policy = await call.body(Policy)
    await set_policy(call, policy.network(), policy.secrets())
    return _reply(await read_again(call))


async def read_again(call: Call) -> SessionView:
    """Read the call's session after a change. A stop deletes a sandbox that /v1 made without persistence."""
    try:
        return await sessions.get(call.caller, call.view.session.id)
    except NotFoundError:
        return call.view.ended()


def _reply(view: SessionView, **more: object) -> Response:
    return json_reply({"session": describe_session(view), "routes": describe_routes(view)} | more)
