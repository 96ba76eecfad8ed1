"""Makes one request to the model: adds warnings, applies the caller's changes, and records the reply."""

import copy
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from anthropic.types import ContentBlock, Message, MessageParam
from pydantic_core import to_jsonable_python

from ..errors import AgentError, NoPriceError, Stop
from ..events import Event, Notice
from ..history import entries
from ..history.conversation import FINISHED_REASONS, text_of
from ..history.entries import Json
from ..hooks import Step, StepChanges
from .state import Run

CACHE = {"type": "ephemeral"}
WRAP_UP = "Bring the work to a safe point, and say plainly what is done and what is not."


async def request_reply(run: Run) -> Message:
    """Send the thread to the model, and add its reply to the conversation."""
    conversation, hooks = run.conversation, run.definition.hooks
    run.budget.take_round()
    run.steps += 1
    _warn_of_limits(run)
    model, messages, allowed = run.model_name, conversation.request_messages(), None
    step = None
    if hooks.before_step or hooks.after_step or run.definition.prepare_step:
        step, changes = await _prepare_step(run, messages)
        model = step.model
        if changes.tools is not None:
            allowed = list(step.tools)
        if changes.messages is not None:
            messages = to_jsonable_python(changes.messages, exclude_none=True)
    tools = [tool for tool in conversation.tools if not allowed or tool["name"] in allowed]
    filtered = run.thinking_filter.filter([conversation.system, tools], messages, conversation.thinking_bases)
    request = _build_request(run, model, tools, filtered.messages, allow_calls=allowed != [])
    if run.definition.output.format:
        request["output_config"] = {"format": run.definition.output.format}

    reply, usage = await run.model.reply(request, run.emit)
    run.last_cost = usage.cost or 0
    entry = entries.Reply(
        key=uuid.uuid4().hex,
        content=_sendable_content(reply.content),
        stop_reason=str(reply.stop_reason),
        model=model,
        prompt_tokens=usage.prompt_tokens,
        allowed=allowed,
        basis=filtered.basis,
        dropped=filtered.dropped,
    )
    run.log.add(entry)  # not saved yet: whatever comes next saves first
    if run.log is not run.root_log:
        await run.log.save()
        await run.root_log.save()  # stores a subagent's cost: its parent may not save for hours
    if step and hooks.after_step:
        await run.log.save()
        await run.callbacks.call(hooks.after_step, step, reply, run.context)
    return reply


async def request_aside(run: Run, question: str) -> str:
    """Ask a question about the thread without adding to it. Returns "" if the model gives no full answer."""
    conversation = run.conversation
    run.budget.take_round()
    await run.log.save()
    message = {"role": "user", "content": [{"type": "text", "text": question}]}
    prefix, messages = [conversation.system, conversation.tools], [*conversation.messages.items, message]
    filtered = run.thinking_filter.filter(prefix, messages, conversation.thinking_bases)
    request = _build_request(run, run.model_name, conversation.tools, filtered.messages, allow_calls=False)

    def emit_all_but_text(event: Event) -> None:
        if event.type not in ("text", "thinking"):
            run.emit(event)

    reply, _ = await run.model.reply(request, emit_all_but_text)
    text = text_of([block.to_dict(mode="json") for block in reply.content])
    return text.strip() if reply.stop_reason in FINISHED_REASONS else ""


def _warn_of_limits(run: Run) -> None:
    for limit, warning in run.budget.near_limits(run.last_cost).items():
        if limit not in run.warned:
            run.warned.add(limit)
            run.log.add(entries.Note(text=f"{warning} {WRAP_UP}"))
            run.emit(Notice(warning))


async def _prepare_step(run: Run, messages: list[Json]) -> tuple[Step, StepChanges]:
    """Call `prepare_step` and `before_step`. Returns the changed step, and the changes."""
    definition = run.definition
    step = Step(
        number=run.steps,
        conversation=run.conversation.id,
        model=run.model_name,
        tools=[tool["name"] for tool in run.conversation.tools],
        messages=cast(list[MessageParam], copy.deepcopy(messages)),
        usage=run.budget.usage,
    )
    changes = None
    if definition.prepare_step:
        changes = await run.callbacks.call(definition.prepare_step, step, run.context)
    changes = StepChanges() if changes is None else changes
    if not isinstance(changes, StepChanges):
        raise AgentError(f"`prepare_step` must return StepChanges or None, not a {type(changes).__name__}.")
    if unknown := set(changes.tools or ()) - set(step.tools):
        raise AgentError(f"`prepare_step` allowed {min(unknown)!r}. The tools are: {', '.join(step.tools)}.")
    step = replace(step, **{name: value for name, value in vars(changes).items() if value is not None})
    try:
        run.model.check_price(step.model)
    except NoPriceError as error:
        raise Stop("no_price", str(error)) from error
    if definition.hooks.before_step:
        await run.callbacks.call(definition.hooks.before_step, step, run.context)
    return step, changes


def _build_request(
    run: Run, model: str, tools: list[Json], messages: Sequence[Json], *, allow_calls: bool
) -> dict[str, Any]:
    system: list[Json] = [{"type": "text", "text": text} for text in run.conversation.system]
    system[-1]["cache_control"] = CACHE
    request = {
        "model": model,
        "max_tokens": run.definition.max_tokens,
        "system": system,
        "messages": messages,
        "cache_control": CACHE,  # this cache breakpoint moves with the end of the messages
    }
    if run.definition.thinking:
        request["thinking"] = {"type": "adaptive", "display": "summarized"}  # shown between calls
    if tools:
        request["tools"] = tools
        if not allow_calls:
            request["tool_choice"] = {"type": "none"}
    return request


def _sendable_content(content: Sequence[ContentBlock]) -> list[Json]:
    """Drop the blocks that the API would refuse in a later request: blank text, and unsigned thinking.

    Thinking lacks its signature if it was cut off. Blank text between two citations is the space or the
    paragraph break, so it is moved to the start of the next text block.
    """
    blocks: list[Json] = []
    blank = ""
    for block in content:
        if block.type == "text" and not block.text.strip():
            blank += block.text if blocks and blocks[-1]["type"] == "text" else ""
        elif block.type != "thinking" or block.signature:
            text = {"text": blank + block.text} if block.type == "text" else {}
            blocks.append(block.to_dict(mode="json") | text)
            blank = ""
    return blocks
