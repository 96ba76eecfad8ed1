"""Our errors in the form that Vercel's SDKs read. Several statuses and codes make them act by themselves."""

import re

from starlette.responses import Response

from ...errors import SandboxdError
from ...models import Problem
from ...service.dispatch import OutcomeUnknownError
from ..translation.calls import json_reply
from ..translation.server import as_known

RENAMED = {
    "session_ended": (410, "sandbox_stopped"),  # they resume the sandbox, and repeat the call
    "not_resumable": (410, "snapshot_not_found"),  # get-or-create deletes the sandbox, and makes a new one
    "sandbox_not_found": (404, "not_found"),
    "stdin_closed": (400, "command_stdin_unavailable"),
}
REWORDED = {
    "`keep_stdin_open`": "`attachStdin`",
    "`cpus`": "`resources.vcpus`",
    "`memory_mb`": "`resources.memory`",
    r"`labels\b": "`tags",
    r"`argv\.0`": "`command`",
    r"`argv\.\d+`": "`args`",
    r"`(network\.allow|secrets)[\w.-]*`": "`networkPolicy`",
    r"repeat it with the id (\w+) to join it": r"its id is \1",
}


def error_response(error: Exception) -> Response:
    known = as_known(error)
    response = json_reply({"error": describe_error(known)}, _translate(known)[0])
    if known.retry_after is not None:
        response.headers["retry-after"] = str(round(known.retry_after))
    return response


def describe_error(error: SandboxdError) -> dict[str, str]:
    message = Problem.of(error).detail
    for ours, theirs in REWORDED.items():
        message = re.sub(ours, theirs, message)
    return {"code": _translate(error)[1], "message": message}


def _translate(error: SandboxdError) -> tuple[int, str]:
    if isinstance(error, OutcomeUnknownError):
        return 409, error.code  # JavaScript's SDK would repeat the call after any 5xx
    return RENAMED.get(error.code, (400 if error.status == 422 else error.status, error.code))
