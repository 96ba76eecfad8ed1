"""Describes a tool's input to the model, and validates the input that the model sends."""

import re
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from ..errors import AgentError, summarize_errors
from ..history.entries import Json
from ..results import ToolCall
from ..runner.outcomes import InvalidInput

M = TypeVar("M", bound=BaseModel)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


NotBlank = Annotated[str, AfterValidator(_not_blank)]
"""This is no `pattern` in the schema, because llama.cpp's server refuses most of those."""


class Input(BaseModel):
    """The base class of tools' inputs. A docstring on a subclass is sent to the model, in the schema."""

    model_config = ConfigDict(extra="forbid")


def check_tool_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise AgentError(f"{name!r} is not a tool's name. Give a `name` of 1 to 64 of A-Z a-z 0-9 _ -.")


def define_tool(name: str, description: str, input_model: type[BaseModel]) -> Json:
    """Return a custom tool's definition in the form that the Messages API takes."""
    schema = input_model.model_json_schema()
    del schema["title"]
    return {"name": name, "description": description, "input_schema": schema}


def parse_input(call: ToolCall, input_model: type[M]) -> M:
    """Validate a call's input. Raises InvalidInput, which the runner turns into the call's result."""
    try:
        return input_model.model_validate_json(to_json(call.input))
    except ValidationError as error:
        raise InvalidInput(summarize_errors(error)) from error
