"""The base classes and field types that all models are built from."""

import re
from http import HTTPStatus
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from ..errors import SandboxdError
from ..names import NAME_REGEX, NAME_RULE

T = TypeVar("T")

YEAR = 365 * 24 * 3600
# Linux starts no program with a string of 128 KiB, or 2 MiB in total, so a larger `env` breaks every command.
MAX_ARGUMENT = 128 << 10
MAX_ENV = 1 << 20
MAX_VARIABLES = 10_000


def matching(pattern: str, rule: str) -> AfterValidator:
    """Make a validator for a regular expression. `rule` describes the pattern in the error message."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {rule}")
        return text

    return AfterValidator(check)


FROM_DAEMON = "from the daemon"
"""The context in which the client validates replies."""


def _known_or_newer(value: object, check: ValidatorFunctionWrapHandler, info: ValidationInfo) -> object:
    return value if info.context == FROM_DAEMON and isinstance(value, str) else check(value)


Open = Annotated[T, WrapValidator(_known_or_newer)]
"""Marks a Literal to which a newer daemon may add values. The client accepts unknown ones in replies."""


def _check_env_size(env: dict[str, str]) -> dict[str, str]:
    """Check that an environment is small enough for Linux to start a program with it."""
    sizes = {name: len(f"{name}={value}".encode()) for name, value in env.items()}
    for name, size in sizes.items():
        if size >= MAX_ARGUMENT:
            limit = f"{MAX_ARGUMENT >> 10} KiB"
            raise ValueError(f"{name[:100]} with its value must be under {limit}. Use a file")
    if sum(sizes.values()) > MAX_ENV:
        raise ValueError(f"may have {MAX_ENV >> 20} MiB in all. Put large values in files")
    return env


Name = Annotated[str, matching(NAME_REGEX, NAME_RULE)]
Text = Annotated[str, matching(r"[^\x00\ud800-\udfff]*", "Unicode text without NUL characters")]
Argument = Annotated[Text, Field(max_length=MAX_ARGUMENT)]
Path = Annotated[Text, Field(min_length=1, max_length=4096)]
User = Annotated[Text, Field(min_length=1, max_length=256)]
Variable = Annotated[Argument, matching(r"[^=]+", "a variable's name, without =")]
Env = Annotated[dict[Variable, Argument], Field(max_length=MAX_VARIABLES), AfterValidator(_check_env_size)]
LABEL_KEY = r"[A-Za-z0-9._/@-]{1,128}"
LabelKey = Annotated[str, matching(LABEL_KEY, "1 to 128 of A-Z a-z 0-9 . _ - @ /")]
Labels = Annotated[dict[LabelKey, Annotated[Text, Field(max_length=1024)]], Field(max_length=64)]
Seconds = Annotated[float, Field(gt=0, le=YEAR)]


class Request(BaseModel):
    """The base of request bodies. Unknown fields are refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def given(self, exclude: set[str] | None = None) -> dict[str, Any]:
        """Return the fields that the caller set. Nested models are complete, with their defaults."""
        return self.model_dump(include=self.model_fields_set, exclude=exclude)


class Reply(BaseModel):
    """The base of reply bodies. Unknown fields are ignored, so an older client works with a newer daemon."""

    model_config = ConfigDict(extra="ignore", use_attribute_docstrings=True)


# No field docstrings: to find the source of a Page[X], pydantic would scan every loaded module, slowly.
class Page(Reply, Generic[T], use_attribute_docstrings=False):
    """One page of a list. Pass `next_cursor` as `cursor` to get the next page. It is null on the last."""

    items: list[T]
    next_cursor: Text | None


class Problem(Reply):
    """An error, as an RFC 9457 problem document."""

    title: str
    status: int
    code: str
    """A stable name for the error, such as `sandbox_not_found`."""
    detail: str
    """What went wrong and what to do about it, for people to read."""
    errno: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The name of the system's error, such as EISDIR. Present only when a file operation failed."""

    @classmethod
    def of(cls, error: SandboxdError) -> Self:
        detail = error.detail.encode(errors="backslashreplace").decode()
        title = HTTPStatus(error.status).phrase
        return cls(title=title, status=error.status, code=error.code, detail=detail, errno=error.errno)
