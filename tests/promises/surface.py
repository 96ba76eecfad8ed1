"""All that programs may be written against, one promise a line. Run this module to pin what is new."""

import dataclasses
import importlib
import inspect
from pathlib import Path
from unittest import mock

import typer
from fastapi import FastAPI
from pydantic import BaseModel

PINNED = Path(__file__).with_name("surface.txt")
MODULES = ("sandboxd", "sandbox_agent", "sandbox_agent.events", "sandbox_agent.chat")


def current():
    from sandbox_agent.chat import chat_router
    from sandbox_agent.cli.app import app as agent_program
    from sandboxd.api import create_app
    from sandboxd.cli.app import app as program
    from sandboxd.cli.commands import serve
    from sandboxd.config import Config

    chat = FastAPI()
    chat.include_router(chat_router(mock.Mock(), lambda: None, client=mock.Mock()))
    return {
        *_schema("rest", create_app(mock.MagicMock(), "token", mock.Mock()).openapi()),
        *_schema("chat", chat.openapi()),
        *(line for name in MODULES for line in _module(importlib.import_module(name))),
        *_command("sandboxd", typer.main.get_command(program)),
        *_command("sandboxd serve", typer.main.get_command(serve.app)),
        *_command("sandbox-agent", typer.main.get_command(agent_program)),
        *(f"setting SANDBOXD_{name.upper()}" for name in Config.model_fields),
    }


def pinned():
    return set(PINNED.read_text().splitlines())


def _schema(api, schema):
    for path, methods in schema["paths"].items():
        for method, call in methods.items():
            route = f"{api} {method.upper()} {path}"
            for each in call.get("parameters", []):
                if each["in"] != "path":
                    yield f"{route} {each['in']} {each['name']}{_needed(each['required'])}"
            for body in call.get("requestBody", {}).get("content", {}).values():
                yield f"{route} takes {_type(body.get('schema', {})) or 'bytes'}"
            for status, answer in call["responses"].items():
                if status.startswith("2"):
                    shape = answer.get("content", {}).get("application/json", {}).get("schema", {})
                    yield f"{route} answers {status} {_type(shape)}".strip()
    for name, model in schema["components"]["schemas"].items():
        for field, shape in model.get("properties", {}).items():
            yield f"{api} {name}.{field}: {_type(shape)}{_needed(field in model.get('required', []))}"


def _type(shape):
    if "$ref" in shape:
        return shape["$ref"].rpartition("/")[2]
    if options := shape.get("anyOf") or shape.get("oneOf"):
        return " | ".join(map(_type, options))
    if "enum" in shape:
        return " | ".join(map(repr, shape["enum"]))
    return f"[{_type(shape['items'])}]" if "items" in shape else shape.get("type", "")


def _needed(required):
    return ", required" * required


def _module(module):
    own = [
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    for name in getattr(module, "__all__", own):
        if not name.startswith("_"):
            yield from _value(f"python {module.__name__}.{name}", getattr(module, name))


def _value(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    elif inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("sandbox")]
        yield from (f"{name} is a {base.__name__}" for base in ours[1:] if issubclass(base, Exception))
        if issubclass(value, BaseModel):
            yield from (f"{name}.{field}" for field in value.model_fields)
        elif dataclasses.is_dataclass(value) or any("__init__" in vars(base) for base in ours):
            yield from _parameters(name, value.__init__)
        for member in {key for base in ours for key in vars(base) if not key.startswith(("_", "model_"))}:
            yield from _value(f"{name}.{member}", getattr(value, member, None))


def _parameters(name, function):
    """An optional parameter at the end, or a keyword, can be added without changing a line."""
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(given):
        if each.kind is each.VAR_KEYWORD:
            kind = each.annotation
            kind = eval(kind, inspect.unwrap(function).__globals__) if isinstance(kind, str) else kind
            keys = next(iter(getattr(kind, "__args__", ())), None)  # of Unpack[a TypedDict]
            yield from (f"{name}({key}=)" for key in getattr(keys, "__optional_keys__", ()))
        else:
            how = f"{each.name}=" if each.kind is each.KEYWORD_ONLY else f"{place}: {each.name}"
            yield f"{name}({how}){_needed(each.default is each.empty)}"


def _command(words, command):
    yield f"command {words}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, each in enumerate(arguments):
        yield f"command {words} {place}: {each.name.upper()}{_needed(each.required)}"
    for each in command.params:
        if each not in arguments:
            yield from (f"command {words} {flag}" for flag in each.opts + each.secondary_opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from _command(f"{words} {name}", below)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | current())))
