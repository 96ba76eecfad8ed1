import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ..errors import ServerError, from_problem
from ..guest.wire import Channel, Json, LinkLost, Peer, Refusal

M = TypeVar("M", bound=BaseModel)

ANSWER_SECONDS = 120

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


class Sealed(Exception):
    """The guest is stopping, and did not start the work."""


class Link(Peer):
    @property
    def is_open(self) -> bool:
        return not self.lost.done()

    @contextmanager
    def channel(self, op: str, **arguments: object) -> Iterator[Channel]:
        try:
            with self.open({"op": op, **arguments}) as channel:
                yield channel
        except Refusal as refusal:
            if refusal.code == "sealed":
                raise Sealed from refusal
            code = refusal.code if refusal.code in STATUSES else "guest_failed"
            detail = refusal.detail.encode(errors="backslashreplace").decode().replace("\0", "")
            raise from_problem(STATUSES.get(code, 500), code, detail) from refusal

    async def call(self, op: str, **arguments: object) -> Json:
        """For requests that are answered promptly."""
        with self.channel(op, **arguments) as channel:
            try:
                return await asyncio.wait_for(channel.result(), ANSWER_SECONDS)
            except TimeoutError:
                self.close(LinkLost(f"the guest did not answer within {ANSWER_SECONDS} s"))
                raise self.lost.result() from None


def parse(model: type[M], answer: Json) -> M:
    try:
        return model.model_validate(answer)
    except ValidationError as error:
        raise ServerError(
            "guest_failed", "The sandbox's guest gave an answer that makes no sense."
        ) from error
