"""What the function of one of E2B's routes is given."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

from pydantic import TypeAdapter
from starlette.responses import Response

from ...errors import InvalidRequestError
from ...models import User
from ...names import E2B_PREFIX
from ..translation import calls

_USER: TypeAdapter[str] = TypeAdapter(User)


class Style(Enum):
    """Which credentials a route takes, and how its errors look."""

    API = auto()
    """The API key."""
    HTTP = auto()
    """The sandbox's access token, as do the next two."""
    UNARY = auto()
    STREAM = auto()
    CONTEXTS = auto()
    """The traffic access token, since the SDK sends no other token to these routes."""


@dataclass
class Call(calls.Call):
    domain: str
    is_known_awake: bool

    @property
    def user(self) -> str | None:
        """The Unix user, which the SDKs send as the login of HTTP's Basic scheme."""
        if not (header := self.request.headers.get("authorization")):
            return None
        scheme, _, login = header.partition(" ")
        with suppress(ValueError):
            if scheme.lower() == "basic":
                return _USER.validate_python(
                    base64.b64decode(login, validate=True).decode().partition(":")[0]
                )
        raise InvalidRequestError("invalid_request", "`Authorization` must name a user, in the Basic scheme.")


Route = calls.Route[Call, Style]


def new_router(*parts: list[Route]) -> calls.Routes[Call, Style]:
    return calls.Routes(E2B_PREFIX, *parts)


def no_content() -> Response:
    return Response(status_code=204)


def as_root_for(user: str | None) -> str:
    """Return the user for a call on files. On E2B it has root's rights, and the user owns what it makes."""
    return f"+{user or ''}"


def from_home(path: str, user: str | None) -> str:
    """Translate a path. As on E2B, `~` is the home, and so is the start of a named user's relative paths."""
    if path == "~" or (user and not path):
        return "~/"
    return f"~/{path}" if user and not path.startswith(("/", "~/")) else path or "."
