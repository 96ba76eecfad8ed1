"""A table of routes, and what a route's function is given."""

import base64
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict
from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import ASGIApp

from ...errors import SandboxdError, from_problem
from ...models import check_name
from ...service import Caller
from ...service.sandbox_keys import SandboxKeys
from ..bodies import read_json
from ..middleware.permissions import Rule

M = TypeVar("M", bound=BaseModel)
C = TypeVar("C", bound="Call")
K = TypeVar("K")
Handler = Callable[[C], Awaitable[ASGIApp]]


class Body(BaseModel):
    """The base of what the SDKs send. A field that we do not know is refused by its name."""

    model_config = ConfigDict(extra="forbid", alias_generator=to_camel, allow_inf_nan=False)


def _refuse(value: object) -> None:
    if value:
        raise ValueError("sandboxd does not support this. Its page on moving from your SDK says what to use")


Refused = Annotated[Any, AfterValidator(_refuse)]
Base64 = Annotated[bytes, AfterValidator(lambda text: base64.b64decode(text, validate=True))]
"""Pydantic's own type would drop the characters that are not base64."""


@dataclass
class Call:
    connection: HTTPConnection
    caller: Caller
    name: str
    """The name of the sandbox that the call is for, if any."""
    values: dict[str, str]
    """The other values in the path."""
    keys: SandboxKeys

    @property
    def request(self) -> Request:
        assert isinstance(self.connection, Request)
        return self.connection

    async def body(self, model: type[M]) -> M:
        return model.model_validate_json(await read_json(self.request) or b"{}")

    def query(self, model: type[M]) -> M:
        return model.model_validate(dict(self.connection.query_params))


@dataclass(frozen=True)
class Route(Generic[C, K]):
    method: str
    path: str
    pattern: re.Pattern[str]
    style: K
    """Tells the route's API which credentials it takes, and how its errors look."""
    rule: Rule
    handler: Handler[C]


class Routes(list[Route[C, K]]):
    def __init__(self, prefix: str, *parts: list[Route[C, K]]) -> None:
        super().__init__(route for part in parts for route in part)
        self._prefix = prefix

    def add(
        self, method: str, path: str, style: K, rule: Rule = Rule.USES
    ) -> Callable[[Handler[C]], Handler[C]]:
        def declare(handler: Handler[C]) -> Handler[C]:
            self.append(Route(method, self._prefix + path, compile_path(path)[0], style, rule, handler))
            return handler

        return declare

    def find(self, method: str, path: str) -> tuple[Route[C, K], dict[str, str]] | None:
        """Return the first route that matches a path without the prefix, and the values in that path."""
        for route in self:
            if route.method == method and (match := route.pattern.match(path)):
                values = match.groupdict()
                for key in values.keys() & {"sandbox", "session", "snapshot", "command"}:
                    check_name(values[key], f"{key} id")
                return route, values
        return None


def unsupported(detail: str) -> SandboxdError:
    return from_problem(501, "not_supported", detail)


def json_reply(content: object, status: int = 200, next_token: str | None = None) -> Response:
    headers = {"x-next-token": next_token} if next_token else None
    return Response(to_json(content), status, headers, "application/json")
