"""Finding running commands and terminals by their pid."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from ..errors import NotFoundError
from ..link import parse
from ..models import Name, Text
from .caller import Caller
from .dispatch import peek


class Process(BaseModel):
    kind: Literal["command", "terminal"]
    id: Name
    """The id by which the functions in `commands` or `terminals` know it."""
    pid: int
    argv: Annotated[list[Text], Field(min_length=1)]
    cwd: Text | None
    env: dict[Text, Text]
    offsets: Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(min_length=1, max_length=2)]
    """How much it has written to each of its streams."""


class _Processes(BaseModel):
    items: list[Process]


async def search(caller: Caller, name: str, pid: int | None = None) -> list[Process]:
    """List the processes without waking the sandbox. Their variables are not for read-only tokens."""
    reply = await peek(caller.authorize_use(name), name, "list_processes", pid=pid)
    return parse(_Processes, reply).items if reply else []


async def get(caller: Caller, name: str, pid: int) -> Process:
    if found := await search(caller, name, pid):
        return found[0]
    raise NotFoundError("process_not_found", f"No running command or terminal has the pid {pid}.")
