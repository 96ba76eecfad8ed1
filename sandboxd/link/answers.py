"""What a guest's results and refusals may become."""

import re
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ..errors import SandboxdError, ServerError, from_problem
from ..guest.protocol.wire import Json, Refusal

M = TypeVar("M", bound=BaseModel)

# A guest can pick only from these; any other code is its own failure.
STATUSES = {
    "permission_denied": 403,
    "command_not_found": 404,
    "file_not_found": 404,
    "service_not_found": 404,
    "terminal_not_found": 404,
    "file_exists": 409,
    "too_many_terminals": 409,
    "invalid_archive": 422,
    "port_closed": 502,
    "connection_reset": 502,
    "directory_not_empty": 409,
    "guest_outdated": 409,
    "id_conflict": 409,
    "interrupted": 409,
    "out_of_memory": 409,
    "stdin_closed": 409,
    "stdin_gap": 409,
    "invalid_path": 422,
    "no_shell": 422,
    "not_a_file": 422,
    "unknown_user": 422,
    "no_listing": 500,
    "restore_failed": 500,
    "scan_failed": 500,
    "disk_full": 507,
}
# A guest of version 0.1 sends no errno. For these codes, it is nearly always this one.
ERRNOS = {
    "file_not_found": "ENOENT",
    "file_exists": "EEXIST",
    "directory_not_empty": "ENOTEMPTY",
    "not_a_file": "EISDIR",
    "permission_denied": "EACCES",
}


class Sealed(Exception):
    """The guest is stopping, and did not start the work."""


def error_of(refusal: Refusal) -> SandboxdError:
    code = refusal.code if refusal.code in STATUSES else "guest_failed"
    detail = refusal.detail.encode(errors="backslashreplace").decode().replace("\0", "")
    errno = refusal.errno if re.fullmatch(r"E[A-Z0-9]+", refusal.errno or "") else ERRNOS.get(code)
    return from_problem(STATUSES.get(code, 500), code, detail, errno=errno)


def parse(model: type[M], answer: Json) -> M:
    try:
        return model.model_validate(answer)
    except ValidationError as error:
        raise ServerError(
            "guest_failed", "The sandbox's guest gave an answer that makes no sense."
        ) from error
