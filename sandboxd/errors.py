"""Every error that the daemon answers with and the client raises.

SandboxdError
├── ConnectionFailedError   the daemon could not be reached, or the reply broke off
├── CommandFailedError      from ExecResult.check()
├── UnauthorizedError       401
├── PermissionDeniedError   403
├── NotFoundError           404
├── ConflictError           409
│   └── CommandInterruptedError
├── TooLargeError           413
├── InvalidRequestError     422
├── AtCapacityError         429
└── ServerError             500
    ├── UnavailableError    503
    └── DiskFullError       507
"""

from typing import Any


class SandboxdError(Exception):
    """The base class of all our errors.

    `code` is a stable identifier for programs, and `detail` tells people what to do. `retry_after` is the
    number of seconds to wait before a retry. A failed file operation also has `errno`, the name of the
    system's error, such as "EISDIR".
    """

    status = 500

    def __init__(
        self, code: str, detail: str, *, retry_after: float | None = None, errno: str | None = None
    ) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.retry_after = retry_after
        self.errno = errno

    def __str__(self) -> str:
        return self.detail


class ConnectionFailedError(SandboxdError):
    """The daemon could not be reached, or its reply broke off."""


class CommandFailedError(SandboxdError):
    """`ExecResult.check()` found a non-zero exit code."""

    result: Any  # the ExecResult


class UnauthorizedError(SandboxdError):
    status = 401


class PermissionDeniedError(SandboxdError):
    status = 403


class NotFoundError(SandboxdError):
    status = 404


class ConflictError(SandboxdError):
    status = 409


class CommandInterruptedError(ConflictError):
    """The session ended during the call, which may have had part of its effect."""


class TooLargeError(SandboxdError):
    status = 413


class InvalidRequestError(SandboxdError):
    status = 422


class AtCapacityError(SandboxdError):
    status = 429


class ServerError(SandboxdError):
    status = 500


class UnavailableError(ServerError):
    """The engine, store or database is unreachable. The call is safe to retry if `retry_after` is set."""

    status = 503


class DiskFullError(ServerError):
    status = 507


_BY_STATUS = {kind.status: kind for kind in (*SandboxdError.__subclasses__(), *ServerError.__subclasses__())}


def from_problem(
    status: int, code: str, detail: str, retry_after: float | None = None, errno: str | None = None
) -> SandboxdError:
    """Build the error that a problem document, the API's error reply, describes."""
    kind = _BY_STATUS.get(status, ServerError if status >= 500 else InvalidRequestError)
    if code == "interrupted":
        kind = CommandInterruptedError
    error = kind(code, detail, retry_after=retry_after, errno=errno)
    error.status = status
    return error
