"""What keeps a run from starting, and what ends one early."""

import re


class AgentError(Exception):
    """A run cannot start, and the message says what to do. One that has started ends with a status."""


class Stop(Exception):
    """Ends the run under `status`. Callers never see it."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail


def check_name(name: str, what: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_@][A-Za-z0-9._@-]{0,127}", name)):
        raise AgentError(
            f"{name!r:.200} is not a {what}. "
            "Use 1 to 128 of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash."
        )


def check_text(text: str, what: str) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise AgentError(f"The {what} must be text, and not empty.")
    if re.search(r"[\ud800-\udfff]", text):
        raise AgentError(f"The {what} must be Unicode text, but some of its bytes are not UTF-8.")
