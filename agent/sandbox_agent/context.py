"""The context that a run hands to its tools and hooks."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

from typing_extensions import TypeVar

from sandboxd import AsyncSandbox, Sandbox

from .errors import AgentError, check_name


class _NoSandbox:
    name = ""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"This run has no sandbox, so its context has no `sandbox.{name}`.")


NO_SANDBOX: Any = _NoSandbox()
"""Stands in a context for the sandbox of an agent that has only custom tools, and so needs no daemon."""


@dataclass(frozen=True)
class RunContext:
    """The sandbox that a run works in, and any other data for tools and hooks. The model never sees it.

    Subclass it to carry more data, and the agent's type becomes `Agent[YourContext]`.
    """

    sandbox: Sandbox | AsyncSandbox
    _: KW_ONLY
    shell: str | None = None
    """A named shell to work in, instead of the conversation's own."""

    def __post_init__(self) -> None:
        if not isinstance(self.sandbox, Sandbox | AsyncSandbox | _NoSandbox):
            raise AgentError(
                f"`sandbox` is a {type(self.sandbox).__name__}. "
                "Give what `Client().sandbox(name)` or `await AsyncClient().sandbox(name)` returns."
            )
        if self.shell is not None:
            check_name(self.shell, "shell name")


ContextT = TypeVar("ContextT", bound=RunContext, default=RunContext)
ContextT_contra = TypeVar("ContextT_contra", bound=RunContext, default=RunContext, contravariant=True)
