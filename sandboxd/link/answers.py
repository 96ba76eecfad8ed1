"""Validates a guest's results, and turns its refusals into API errors."""

import re
from typing import TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from ..errors import SandboxdError, ServerError, from_problem
from ..guest.protocol.wire import Json, Refusal

M = TypeVar("M", bound=BaseModel)

MAX_ERRORS_READ = 100  # a hostile reply can have millions, and listing them would block the event loop

# The error codes that a guest may use, by HTTP status. Any other code becomes `guest_failed`.
_CODES = {
    403: "permission_denied",
    404: "command_not_found context_not_found file_not_found service_not_found terminal_not_found "
    "watch_not_found",
    409: "directory_not_empty file_exists guest_outdated id_conflict interrupted out_of_memory "
    "stdin_closed stdin_gap too_many_contexts too_many_terminals too_many_watches watch_failed",
    422: "invalid_archive invalid_path no_kernel no_shell not_a_file unknown_user",
    500: "no_listing restore_failed scan_failed",
    502: "connection_reset port_closed ssh_failed",
    507: "disk_full",
}
STATUSES = {code: status for status, codes in _CODES.items() for code in codes.split()}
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
    """Turn a refusal into an API error, with a known code and text that is safe to store."""
    code = refusal.code if refusal.code in STATUSES else "guest_failed"
    detail = refusal.detail.encode(errors="backslashreplace").decode().replace("\0", "")
    errno = refusal.errno if re.fullmatch(r"E[A-Z0-9]+", refusal.errno or "") else ERRNOS.get(code)
    return from_problem(STATUSES.get(code, 500), code, detail, errno=errno)


def parse(model: type[M], answer: Json) -> M:
    """Validate a guest's result. The error names the model and field, and quotes nothing from the guest."""
    try:
        return model.model_validate(answer)
    except ValidationError as error:
        location = error.errors()[0]["loc"] if error.error_count() <= MAX_ERRORS_READ else ()
        path = ".".join([model.__name__, *_declared_fields(model, location)])
        raise ServerError("guest_failed", f"Invalid reply from the sandbox: {path[:200]}.") from error


def _declared_fields(annotation: object, location: tuple[int | str, ...]) -> list[str]:
    """Follow an error's location through a type, and return the field names on the way.

    The location may also hold list indexes and the guest's own dictionary keys, which are left out.
    """
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        inner = location[1:] if get_origin(annotation) in (list, dict) else location
        return max((_declared_fields(arg, inner) for arg in get_args(annotation)), key=len, default=[])
    if not location or (name := str(location[0])) not in annotation.model_fields:
        return []
    return [name, *_declared_fields(annotation.model_fields[name].annotation, location[1:])]
