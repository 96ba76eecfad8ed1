"""Parses the model's answer as the caller's `output_type`."""

from typing import Any

import anthropic
from pydantic import PydanticUserError, TypeAdapter

from ..errors import AgentError
from ..history.conversation import passages, text_of
from ..history.entries import Json


class OutputParser:
    """Holds the `format` that a request asks for, which is None for plain text, and parses the answer."""

    def __init__(self, output_type: Any = str) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self.format: Json | None = None
        if output_type is str:
            return
        try:
            self._adapter = TypeAdapter(output_type)
            schema = self._adapter.json_schema()
            if _has_free_keys(schema):
                raise ValueError(
                    "the API fills only objects with fixed keys, so use a list instead of a dict"
                )
            self.format = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
        except (PydanticUserError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise AgentError(f"`output_type` cannot be {output_type!r}: {cause}") from error

    def parse(self, content: list[Json]) -> Any:
        """Return the answer, or raise ValidationError. A typed answer excludes any text before a search."""
        if not self._adapter:
            return text_of(content)
        return self._adapter.validate_json("".join(passages(content)[-1:]))


def _has_free_keys(schema: object) -> bool:
    """Return whether a JSON schema contains an object without fixed properties, such as a dict."""
    if isinstance(schema, dict):
        free = schema.get("type") == "object" and "properties" not in schema
        return free or any(map(_has_free_keys, schema.values()))
    return isinstance(schema, list) and any(map(_has_free_keys, schema))
