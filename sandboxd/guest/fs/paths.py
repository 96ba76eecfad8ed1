"""Resolves the path that a file operation names, and translates its failures into the API's errors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..protocol.changes import MAX_DEPTH
from ..protocol.wire import Json, Refusal
from ..state.defaults import Defaults
from ..system.users import User

CODES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "not_a_file",
    errno.ENXIO: "not_a_file",
    errno.ENOTEMPTY: "directory_not_empty",
    errno.EALREADY: "file_exists",  # raised by a move, to tell its EEXIST from that of making a directory
    errno.EBADMSG: "invalid_archive",
    errno.ENOSPC: "disk_full",
    errno.EDQUOT: "disk_full",
}
ADVICE = {errno.EACCES: " Try it as root.", errno.EPERM: " Try it as root."}


def resolve(defaults: Defaults, path: str, user: User) -> str:
    """Expand `~/`, and make a relative path absolute from the default directory."""
    if path.startswith("~/"):
        path = user.home + path[1:]
    path = os.path.join(defaults.directory(), path)
    if path.count("/") >= MAX_DEPTH:
        raise OSError(errno.ENAMETOOLONG, f"it is too long, with over {MAX_DEPTH} directories")
    return path


def quota_error() -> OSError:
    return OSError(errno.EDQUOT, "the sandbox would be over its `disk_mb`. Delete files, or raise that")


@contextmanager
def file_call(defaults: Defaults, verb: str, request: Json) -> Iterator[tuple[str, User]]:
    """Yield the request's absolute path and its user, and turn an OSError in the block into a Refusal."""
    user, path = defaults.find_user(request["user"]), request["path"]
    try:
        path = resolve(defaults, path, user)
        yield path, user
    except OSError as error:
        number, reason = error.errno or 0, error.strerror
        if number == errno.EEXIST:  # from making a directory where a file is
            reason = "a part of the path is not a directory"
            if not (verb == "make" and error.filename == path):
                number = errno.ENOTDIR
        if isinstance(error.filename, str) and error.filename.startswith(path.rstrip("/") + "/"):
            path = os.path.normpath(error.filename)  # name the entry inside the folder that failed
        advice = " Ask for a recursive delete." if (verb, number) == ("delete", errno.ENOTEMPTY) else ""
        shown = path if len(path) < 500 else f"{path[:200]}...{path[-200:]}"
        detail = f"Cannot {verb} {shown} as {user.name}: {reason}.{ADVICE.get(number, advice)}"
        name = errno.errorcode.get(errno.EEXIST if number == errno.EALREADY else number)
        raise Refusal(CODES.get(number, "invalid_path"), detail, name) from error
