"""Writes src/types.ts from the daemon's OpenAPI schema. Run it after a change to the API's models."""

import json
import re
from pathlib import Path
from typing import Any
from unittest import mock

from pydantic.alias_generators import to_camel

from sandboxd.api import create_app

TARGET = Path(__file__).parent / "src/types.ts"
HEADER = "// Written by write_types.py from the OpenAPI schema. Do not edit.\n"
# The models that the client names. Those that they refer to are added.
ROOTS = """
    BuildOutput Change Changes CodeDisplay CodeEnd CodeOutput CodeRequest CodeResult CodeStart CommandInfo
    CommandSummary ContextInfo ContextRequest DeadlineRequest Event ExecRequest ExecResult ExitEvent
    ExposeRequest FileChange FileInfo ForkRequest OutputEvent PathVersion Preview RestoreResult
    RollbackResult SandboxInfo ServiceInfo SessionInfo Settings SignalRequest SnapshotInfo StartEvent
    Stats TemplateInfo TimelineItem TreeEntry WrittenFile
"""
RENAMED = {"Event": "SandboxEvent", "Secret-Input": "Secret", "Secret-Output": "SecretInfo"}
SOMETIMES_ABSENT = {("StartEvent", "pid")}
SCALARS = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}

Schema = dict[str, Any]


def openapi() -> Schema:
    return create_app(mock.MagicMock(), "token", mock.MagicMock()).openapi()


def render(schemas: dict[str, Schema]) -> str:
    names = ROOTS.split()
    for name in names:
        found = re.findall(r'"#/components/schemas/([\w-]+)"', json.dumps(schemas[name]))
        names += [other for other in dict.fromkeys(found) if other not in names]
    return "\n".join([HEADER, *(_interface(name, schemas[name]) for name in sorted(names))])


def _interface(name: str, schema: Schema) -> str:
    """In a request, which refuses unknown fields, a field with a default is optional. A reply has all."""
    is_request = schema.get("additionalProperties") is False
    lines = [*_comment(schema, ""), f"export interface {RENAMED.get(name, name)} {{"]
    for key, field in schema["properties"].items():
        is_optional = key not in schema.get("required", ()) if is_request else (name, key) in SOMETIMES_ABSENT
        lines += [*_comment(field, "  "), f"  {to_camel(key)}{'?' * is_optional}: {_type(field)};"]
    return "\n".join([*lines, "}\n"])


def _comment(schema: Schema, indent: str) -> list[str]:
    text = " ".join(schema.get("description", "").split()).replace("*/", "* /")
    text = re.sub(r"`([a-z]+(?:_[a-z]+)+)`", lambda name: f"`{to_camel(name[1])}`", text)
    return [f"{indent}/** {text} */"] if text else []


def _type(schema: Schema) -> str:
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        return str(RENAMED.get(name, name))
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    if "const" in schema or "enum" in schema:
        return " | ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        return f"Array<{_type(schema['items'])}>"
    if schema.get("type") == "object":
        values = schema.get("additionalProperties")
        return f"Record<string, {_type(values) if isinstance(values, dict) else 'unknown'}>"
    return SCALARS[schema["type"]]


if __name__ == "__main__":
    TARGET.write_text(render(openapi()["components"]["schemas"]))
