"""The parts of the OpenAPI schema that FastAPI cannot work out: the token, and the lines of streams."""

from typing import Any, Literal

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from ..models import Problem, Reply
from .streaming import NDJSON

REFERENCE = "#/components/schemas/{model}"

Responses = dict[int | str, dict[str, Any]]

_streamed: set[type[BaseModel]] = set()


class Ping(Reply):
    """Sent on a stream that has been silent for a while."""

    type: Literal["ping"] = "ping"


class StreamError(Problem):
    """The last line of a stream that failed after it had begun."""

    type: Literal["error"] = "error"


def streams(*events: type[BaseModel]) -> Responses:
    """Return the `responses` of a route that can answer with NDJSON. The schema describes one line."""
    lines: list[type[BaseModel]] = [*events, Ping, StreamError]
    _streamed.update(lines)
    references = [{"$ref": REFERENCE.format(model=model.__name__)} for model in lines]
    return {200: {"content": {NDJSON: {"schema": {"anyOf": references}}}}}


def complete(schema: dict[str, Any]) -> dict[str, Any]:
    components = schema["components"]
    _, lines = models_json_schema([(model, "serialization") for model in _streamed], ref_template=REFERENCE)
    components["schemas"] = dict(sorted((lines["$defs"] | components["schemas"]).items()))
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return schema | {"security": [{"token": []}]}
