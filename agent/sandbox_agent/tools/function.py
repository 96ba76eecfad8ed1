"""Makes a tool from a typed function: the signature is the schema, and the docstring the description."""

import asyncio
import inspect
import typing
from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import Annotated, Any, Concatenate, ParamSpec, Protocol, TypedDict, Unpack, cast, overload

from pydantic import Field, PydanticUserError, create_model
from pydantic_core import to_json

from ..attachments import Attachment
from ..blocking import invoke
from ..context import ContextT, RunContext
from ..errors import AgentError, ToolError
from ..history.entries import Json
from ..hooks import NeedsApproval
from ..model import media
from ..results import ToolCall
from ..runner.outcomes import Outcome
from ..runner.state import Invocation, Tool, current_invocation
from .inputs import Input, check_tool_name, define_tool, parse_input

P = ParamSpec("P")

_ENDED = object()


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `tool`."""

    name: str
    description: str
    sequential: bool
    """Never run the tool at the same time as another call of the same reply."""
    needs_approval: NeedsApproval[Any]
    idempotent: bool
    """Run a call again if the program was killed during it."""


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[ContextT, P], object], /) -> Tool[ContextT]: ...
    @overload
    def __call__(self, function: Callable[..., object], /) -> Tool[RunContext]: ...


@overload
def tool(
    function: Callable[Concatenate[ContextT, P], object], /, **options: Unpack[ToolOptions]
) -> Tool[ContextT]: ...
@overload
def tool(function: Callable[..., object], /, **options: Unpack[ToolOptions]) -> Tool[RunContext]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(function: Callable[..., object] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool from a function.

    A first parameter of a RunContext type gets the context, and a parameter of the type ToolCall gets the
    call. The model supplies all other parameters.
    """
    if function is None:
        return lambda function: _FunctionTool(function, **options)
    return _FunctionTool(function, **options)


class _FunctionTool(Tool[Any]):
    def __init__(
        self,
        function: Callable[..., object],
        *,
        name: str | None = None,
        description: str | None = None,
        sequential: bool = False,
        needs_approval: NeedsApproval[Any] = False,
        idempotent: bool = False,
    ) -> None:
        self.name = name or getattr(function, "__name__", "")
        self.sequential = sequential
        self.needs_approval = needs_approval
        self._function = function
        self._idempotent = idempotent
        self._injected: dict[str, type] = {}
        check_tool_name(self.name)
        if not (description := description or inspect.getdoc(function)):
            raise AgentError(f"The tool {self.name} needs a docstring, which tells the model what it does.")
        try:
            self._input_model = create_model(self.name, __base__=Input, **self._fields())
            self._schema = define_tool(self.name, description, self._input_model)
        except (PydanticUserError, NameError) as error:
            raise AgentError(f"The tool {self.name} has a type with no JSON schema: {error}") from error

    def _fields(self) -> dict[str, Any]:
        """Return pydantic fields for the parameters that the model supplies. Note the others as injected."""
        hints, fields = typing.get_type_hints(self._function, include_extras=True), {}
        for index, (name, parameter) in enumerate(inspect.signature(self._function).parameters.items()):
            hint = hints.get(name)
            is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if hint is None or not is_named:
                raise AgentError(f"The parameter `{name}` of the tool {self.name} must be named and typed.")
            if isinstance(hint, type) and issubclass(hint, RunContext):
                if index > 0:
                    raise AgentError(f"The context must be the first parameter of the tool {self.name}.")
                self._injected[name] = self._context_type = hint
            elif hint is ToolCall:
                self._injected[name] = hint
            else:  # under an alias, since a pydantic model cannot have a field named `json` or `_id`
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"field_{name}"] = (Annotated[hint, Field(alias=name)], default)
        return fields

    def _definition(self) -> Json:
        return self._schema

    async def _run(self, invocation: Invocation) -> Outcome:
        parsed = parse_input(invocation.call, self._input_model)
        arguments = {name.removeprefix("field_"): value for name, value in parsed}
        run, needs_context = invocation.run, any(hint is not ToolCall for hint in self._injected.values())
        lend = run.callbacks.context_for(self._function, run.context) if needs_context else nullcontext()
        current_invocation.set(invocation)  # each call has a task, and so a context, of its own
        async with lend as context:
            for name, hint in self._injected.items():
                arguments[name] = invocation.call if hint is ToolCall else context
            return await self._call(arguments, invocation)

    async def _call(self, arguments: dict[str, Any], invocation: Invocation) -> Outcome:
        try:
            value = await _last_value(await invoke(self._function, **arguments), invocation)
            if _has_files(value):
                return await asyncio.to_thread(_to_outcome, value)
            return Outcome(output=_text(value))
        except Exception as error:
            message = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            return Outcome(is_error=True, output=message, exception=error)


async def _last_value(value: object, invocation: Invocation) -> object:
    """Run a generator. All that it yields is progress, and its result is what it returns or yields last."""
    if not (inspect.isgenerator(value) or inspect.isasyncgen(value)):
        return value

    def advance() -> tuple[bool, object]:
        try:
            return False, next(cast(Generator[object, None, object], value))
        except StopIteration as stop:
            return True, stop.value

    last: object = None
    while True:
        if inspect.isasyncgen(value):
            item = await anext(value, _ENDED)
            has_ended, item = (True, None) if item is _ENDED else (False, item)
        else:
            has_ended, item = await invoke(advance)
        if has_ended:
            return last if item is None else item
        if not _has_files(last := item):
            invocation.emit_output(f"{_text(item)}\n")


def _is_file(value: object) -> bool:
    return isinstance(value, Attachment | bytes) or hasattr(value, "_repr_png_")  # as Pillow's images have


def _has_files(value: object) -> bool:
    return any(map(_is_file, value if isinstance(value, list | tuple) else [value]))


def _to_outcome(value: Any) -> Outcome:
    """Show the images and PDFs in a value or a list. Other bytes must be text."""
    lines, shown = [], []
    for item in value if isinstance(value, list | tuple) else [value]:
        data = item._repr_png_() if hasattr(item, "_repr_png_") else item
        if isinstance(data, bytes):
            item = Attachment("The result", data)
        if not isinstance(item, Attachment):
            lines.append(_text(item))
            continue
        try:
            shown.append(media.prepare(item.name, item.data))
            lines.append(f"{shown[-1].description} is shown.")
        except media.NotMediaError:
            lines.append(_text(item.data))
    return Outcome(output="\n".join(lines), media=shown)


def _text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value, fallback=str).decode()
