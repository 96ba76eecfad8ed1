"""The table of routes, and what a route's function is given."""

import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path

from ...errors import InvalidRequestError, SandboxdError, from_problem
from ...models import User, check_name
from ...names import E2B_PREFIX
from ...service import Caller
from ...service.sandbox_keys import SandboxKeys
from ..bodies import read_json
from ..middleware.permissions import Rule

M = TypeVar("M", bound=BaseModel)
Handler = Callable[["Call"], Awaitable[Response]]

_USER: TypeAdapter[str] = TypeAdapter(User)
UNSUPPORTED = {
    "templates": "E2B's template builds are not supported. Use `sandboxd template build`.",
    "volumes": "E2B's volumes are not supported. To share files between sandboxes, use a template.",
    "secrets": "E2B's secrets are not supported. Use `network.rules`, or `sandboxd secret set`.",
}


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


class Body(BaseModel):
    """The base of what the SDKs send. A field that we do not know is refused by its name."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, allow_inf_nan=False)


@dataclass
class Call:
    request: Request
    caller: Caller
    name: str
    """The name of the sandbox that the call is for, if any."""
    values: dict[str, str]
    """The other values in the path."""
    keys: SandboxKeys
    domain: str

    async def body(self, model: type[M]) -> M:
        return model.model_validate_json(await read_json(self.request) or b"{}")

    def query(self, model: type[M]) -> M:
        return model.model_validate(dict(self.request.query_params))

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


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    pattern: re.Pattern[str]
    style: Style
    rule: Rule
    handler: Handler


class Router(list[Route]):
    def add(
        self, method: str, path: str, style: Style, rule: Rule = Rule.USES
    ) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.append(Route(method, E2B_PREFIX + path, compile_path(path)[0], style, rule, handler))
            return handler

        return declare


def find_route(routes: Sequence[Route], method: str, path: str) -> tuple[Route, dict[str, str]]:
    for route in routes:
        if route.method == method and (match := route.pattern.match(path)):
            if "sandbox" in (values := match.groupdict()):
                check_name(values["sandbox"], "sandbox id")
            return route, values
    surface = re.sub(r"^/(v\d+/)?", "", path).partition("/")[0]
    raise unsupported(
        UNSUPPORTED.get(surface, f"sandboxd does not support E2B's call {method} {path[:200]}.")
    )


def unsupported(detail: str) -> SandboxdError:
    return from_problem(501, "not_supported", detail)


def json_reply(content: object, status: int = 200, next_token: str | None = None) -> Response:
    headers = {"x-next-token": next_token} if next_token else None
    return Response(to_json(content), status, headers, "application/json")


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
