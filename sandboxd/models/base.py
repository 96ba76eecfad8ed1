"""What all bodies are made of."""

import re
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ..errors import InvalidRequestError

T = TypeVar("T")

NAME_RULE = "1 to 128 of A-Z a-z 0-9 . _ - @, not starting with a dot or a dash"
YEAR = 365 * 24 * 3600


def matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {rule}")
        return text

    return AfterValidator(check)


_NAME = r"[A-Za-z0-9_@][A-Za-z0-9._@-]{0,127}"


def check_name(name: str, what: str = "sandbox name") -> str:
    if not re.fullmatch(_NAME, name):
        raise InvalidRequestError("invalid_name", f"{name[:200]!r} is not a {what}. Use {NAME_RULE}.")
    return name


Name = Annotated[str, matching(_NAME, NAME_RULE)]
Text = Annotated[str, matching(r"[^\x00\ud800-\udfff]*", "Unicode text without NUL characters")]
Argument = Annotated[Text, Field(max_length=128 << 10)]
Path = Annotated[Text, Field(min_length=1, max_length=4096)]
User = Annotated[Text, Field(min_length=1, max_length=256)]
Env = dict[Annotated[Argument, matching(r"[^=]+", "a variable's name, without =")], Argument]
LabelKey = Annotated[str, matching(r"[A-Za-z0-9._/@-]{1,128}", "1 to 128 of A-Z a-z 0-9 . _ - @ /")]
Labels = Annotated[dict[LabelKey, Annotated[Text, Field(max_length=1024)]], Field(max_length=64)]
Seconds = Annotated[float, Field(gt=0, le=YEAR)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def given(self, exclude: set[str] | None = None) -> dict[str, Any]:
        """The fields that the caller set, each whole."""
        return self.model_dump(include=self.model_fields_set, exclude=exclude)


class Reply(BaseModel):
    """Unknown fields are ignored, so that an older client works with a newer daemon."""

    model_config = ConfigDict(extra="ignore", use_attribute_docstrings=True)


# Seeking the source of a Page[X] would scan every loaded module for each frame of the stack.
class Page(Reply, Generic[T], use_attribute_docstrings=False):
    items: list[T]
    next_cursor: str | None


class Problem(Reply):
    """An RFC 9457 problem document."""

    title: str
    status: int
    code: str
    detail: str
