"""Our errors in the form that Vercel's SDKs read. Several statuses and codes make them act by themselves."""

from starlette.responses import Response

from ...errors import SandboxdError
from ...models import Problem
from ..translation.calls import json_reply
from ..translation.server import as_known

RENAMED = {
    "session_ended": (410, "sandbox_stopped"),  # they resume the sandbox, and repeat the call
    "not_resumable": (410, "snapshot_not_found"),  # get-or-create deletes the sandbox, and makes a new one
    "sandbox_not_found": (404, "not_found"),
    "stdin_closed": (400, "command_stdin_unavailable"),
}


def error_response(error: Exception) -> Response:
    known = as_known(error)
    response = json_reply({"error": describe_error(known)}, _translate(known)[0])
    if known.retry_after is not None:
        response.headers["retry-after"] = str(round(known.retry_after))
    return response


def describe_error(error: SandboxdError) -> dict[str, str]:
    message = Problem.of(error).detail.replace("`keep_stdin_open`", "`attachStdin`")
    return {"code": _translate(error)[1], "message": message}


def _translate(error: SandboxdError) -> tuple[int, str]:
    if error.code in ("link_lost", "not_ready") and error.retry_after is None:
        return 409, error.code  # it may have taken effect, and JavaScript's SDK repeats a call after any 5xx
    return RENAMED.get(error.code, (400 if error.status == 422 else error.status, error.code))
