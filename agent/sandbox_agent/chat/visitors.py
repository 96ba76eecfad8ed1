"""Whose request it is, and so which conversations and which sandbox it may touch."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from sandboxd import AsyncSandbox, InvalidRequestError, PermissionDeniedError

from ..context import RunContext
from ..errors import check_name, check_text


@dataclass(frozen=True, kw_only=True)
class Visitor:
    """What your dependency returns. To refuse a request, it raises instead."""

    owner: str
    """Each owner has conversations of their own, whatever ids they choose."""
    sandbox: str
    """Its name. It is created at the first message if there is none."""
    context: Callable[[AsyncSandbox], RunContext] = RunContext
    options: object = None
    """For an agent with an `options_type`."""

    def __post_init__(self) -> None:
        check_text(self.owner, "owner")
        check_name(self.sandbox, "sandbox name")


@dataclass(frozen=True)
class Scope:
    """With no visitor it is the operator's, who has every sandbox and conversation."""

    visitor: Visitor | None

    @property
    def prefix(self) -> str:
        return f"{hashlib.sha256(self.visitor.owner.encode()).hexdigest()[:32]}@" if self.visitor else ""

    def stored_id(self, id: str) -> str:
        max_length = 128 - len(self.prefix)
        if len(id) > max_length or not re.fullmatch(r"[\w@][\w.@-]*", id, re.ASCII):
            detail = f"An id is 1 to {max_length} of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash."
            raise InvalidRequestError("invalid_name", detail)
        return self.prefix + id

    def sandbox(self, requested: str | None) -> str | None:
        if not self.visitor:
            return requested
        if requested not in (None, self.visitor.sandbox):
            raise PermissionDeniedError("other_sandbox", "That is in a sandbox which you may not use.")
        return self.visitor.sandbox
