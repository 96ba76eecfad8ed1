"""Our errors in the forms from which E2B's SDKs choose their exceptions."""

import re

from starlette.responses import Response

from ...errors import SandboxdError
from ...models import Problem
from ..translation.calls import json_reply
from ..translation.server import as_known
from .calls import Style
from .frames import END_OF_STREAM, MEDIA_TYPE, frame

# The statuses of calls into a sandbox, where they differ from ours.
INNER_STATUSES = {"sandbox_not_found": 502, "interrupted": 502, "unknown_user": 401}
RPC_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "failed_precondition",
    413: "invalid_argument",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
}


def error_response(error: Exception, style: Style) -> Response:
    if style is Style.STREAM:
        return Response(last_frame(error), media_type=MEDIA_TYPE)
    known = as_known(error)
    status, message = _translate(known, style)
    response = json_reply(
        {"code": _rpc_code(known, status) if style is Style.UNARY else status, "message": message}, status
    )
    if known.retry_after is None:  # or the SDK would repeat a call that may have taken effect
        response.headers["should-retry"] = "false"
    else:
        response.headers["retry-after"] = str(round(known.retry_after))
    return response


def last_frame(error: Exception) -> bytes:
    known = as_known(error)
    status, message = _translate(known, Style.STREAM)
    return frame({"error": {"code": _rpc_code(known, status), "message": message}}, END_OF_STREAM)


def _translate(error: SandboxdError, style: Style) -> tuple[int, str]:
    status, message = 400 if error.status == 422 else error.status, Problem.of(error).detail
    if style is Style.API:
        return status, message
    if error.code == "sandbox_not_found":  # the SDK looks for these words
        message = f"The sandbox was not found. {message}"
    message = message.replace("`keep_stdin_open`", "`stdin=True`")
    message = re.sub(r"repeat it with the id \w+ to join it", "`commands.connect(pid)` joins it", message)
    return INNER_STATUSES.get(error.code, status), message


def _rpc_code(error: SandboxdError, status: int) -> str:
    return "already_exists" if error.code == "file_exists" else RPC_CODES.get(status, "internal")
