"""An answer of the caller's type."""

from typing import Any

import anthropic
from pydantic import PydanticUserError, TypeAdapter

from ..errors import AgentError
from ..history.conversation import passages, text_of
from ..history.entries import Json

FREE_KEYS = "the API fills only objects with fixed keys, so use a list instead of a dict"


class OutputParser:
    def __init__(self, output_type: Any = str) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        self.format: Json | None = None
        if output_type is str:
            return
        try:
            self._adapter = TypeAdapter(output_type)
            schema = self._adapter.json_schema()
            if _has_free_keys(schema):
                raise ValueError(FREE_KEYS)
            self.format = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
        except (PydanticUserError, ValueError) as error:
            raise AgentError(
                f"`output_type` cannot be {output_type!r}: {str(error).splitlines()[0]}"
            ) from error

    def parse(self, content: list[Json]) -> Any:
        """Raises ValidationError. What the model said before a search is not part of a typed answer."""
        if not self._adapter:
            return text_of(content)
        return self._adapter.validate_json("".join(passages(content)[-1:]))


def _has_free_keys(schema: object) -> bool:
    if isinstance(schema, dict):
        free = schema.get("type") == "object" and "properties" not in schema
        return free or any(map(_has_free_keys, schema.values()))
    return isinstance(schema, list) and any(map(_has_free_keys, schema))
