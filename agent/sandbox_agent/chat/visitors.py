"""Who makes a request, and so which conversations and which sandbox the request may use."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from sandboxd import AsyncSandbox, InvalidRequestError, PermissionDeniedError

from ..context import RunContext
from ..errors import check_name, check_text


@dataclass(frozen=True, kw_only=True)
class Visitor:
    """The user of a request, as your dependency returns it. To refuse a request, the dependency raises."""

    owner: str
    """Identifies the user. Each owner's conversations are separate, whatever ids the owners choose."""
    sandbox: str
    """The name of the user's sandbox. The first message creates the sandbox if it does not exist."""
    context: Callable[[AsyncSandbox], RunContext] = RunContext
    options: object = None
    """The options of each run, for an agent with an `options_type`."""

    def __post_init__(self) -> None:
        check_text(self.owner, "owner")
        check_name(self.sandbox, "sandbox name")


@dataclass(frozen=True)
class Scope:
    """What a request may use. Without a visitor it is the operator's scope, which includes everything."""

    visitor: Visitor | None

    @property
    def prefix(self) -> str:
        """The prefix of the stored ids of this visitor's conversations."""
        return f"{hashlib.sha256(self.visitor.owner.encode()).hexdigest()[:32]}@" if self.visitor else ""

    def stored_id(self, id: str) -> str:
        """Check a client's conversation id, and return the id under which the conversation is stored."""
        max_length = 128 - len(self.prefix)
        if len(id) > max_length or not re.fullmatch(r"[\w@][\w.@-]*", id, re.ASCII):
            detail = f"An id is 1 to {max_length} of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash."
            raise InvalidRequestError("invalid_name", detail)
        return self.prefix + id

    def sandbox(self, requested: str | None) -> str | None:
        """Return the name of the sandbox to use. Raises if a visitor has requested any but their own."""
        if not self.visitor:
            return requested
        if requested not in (None, self.visitor.sandbox):
            raise PermissionDeniedError("other_sandbox", "That is in a sandbox which you may not use.")
        return self.visitor.sandbox
