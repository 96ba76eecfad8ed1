"""What the function of one of Vercel's routes is given."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Annotated, Literal

from pydantic import Field

from ...models import Text
from ...names import VERCEL_PREFIX
from ...service.sessions import SessionView
from ..translation import calls
from ..translation.calls import Body

SESSION = "/sandboxes/sessions/{session}"


class Target(Enum):
    """Whether a route's path names a session."""

    NO_SESSION = auto()
    ANY_SESSION = auto()
    OPEN_SESSION = auto()
    """A session that has ended gets the status 410, at which the SDKs resume the sandbox and try again."""


@dataclass
class Call(calls.Call):
    view: SessionView = field(init=False)
    """The session in the path, as it was when the call began."""


Route = calls.Route[Call, Target]


def new_router(*parts: list[Route]) -> calls.Routes[Call, Target]:
    return calls.Routes(f"{VERCEL_PREFIX}/v2", *parts)


class Query(Body):
    """The parameters that any call may have. They change nothing, since a token decides what it reaches."""

    team_id: str = ""
    slug: str = ""
    project_id: str = ""
    project: str = ""
    system_routes: str = Field("", alias="__includeSystemRoutes")


class PageQuery(Query):
    limit: Annotated[int, Field(ge=1, le=1000)] = 20
    cursor: Text | None = None
    sort_order: Literal["asc", "desc"] = "desc"
