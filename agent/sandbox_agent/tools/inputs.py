"""Describes a tool's input to the model, and validates the input that the model sends."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from ..errors import summarize_errors
from ..history.entries import Json
from ..results import ToolCall
from ..runner.outcomes import InvalidInput

M = TypeVar("M", bound=BaseModel)


class Input(BaseModel):
    """The base class of tools' inputs. A docstring on a subclass is sent to the model, in the schema."""

    model_config = ConfigDict(extra="forbid")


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
