"""Makes one request to the model: adds warnings, applies the caller's changes, and records the reply."""

import copy
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from anthropic.types import ContentBlock, Message, MessageParam
from pydantic_core import to_jsonable_python

from ..errors import AgentError, NoPriceError, Stop, check_text
from ..events import Emit, Event, Notice
from ..history import entries
from ..history.conversation import FINISHED_REASONS, text_of
from ..history.entries import Json
from ..history.messages import Messages, whole_rounds
from ..hooks import Step, StepChanges
from ..model.replies import InvalidThinking
from ..model.thinking import Filtered, ThinkingFilter
from ..prompt.system import instructions_note, note_instructions
from ..results import Usage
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
        model, allowed = step.model, None if changes.tools is None else list(step.tools)
        messages = _apply_to_messages(run, changes)
    tools = [tool for tool in conversation.tools if not allowed or tool["name"] in allowed]
    output_format = run.definition.output.format

    def build(sent: list[Json]) -> dict[str, Any]:
        return _build_request(run, model, tools, sent, output_format, allow_calls=allowed != [])

    reply, usage, filtered = await _send(run, [conversation.system, tools], messages, build, run.emit)
    run.last_cost = usage.cost or 0
    entry = entries.Reply(
        key=uuid.uuid4().hex,
        content=[] if reply.stop_reason == "refusal" else _sendable_content(reply.content),
        stop_reason=str(reply.stop_reason),
        model=model,
        prompt_tokens=usage.prompt_tokens,
        allowed=allowed,
        basis=filtered.basis,
        dropped=filtered.dropped,
    )
    run.log.add(entry)  # not saved yet: whatever comes next saves first
    if run.is_subagent:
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

    def build(sent: list[Json]) -> dict[str, Any]:
        return _build_request(run, run.model_name, conversation.tools, sent, None, allow_calls=False)

    def emit_all_but_text(event: Event) -> None:
        if event.type not in ("text", "thinking"):
            run.emit(event)

    reply, _, _ = await _send(run, prefix, messages, build, emit_all_but_text)
    text = text_of([block.to_dict(mode="json") for block in reply.content])
    return text.strip() if reply.stop_reason in FINISHED_REASONS else ""


async def _send(
    run: Run, prefix: object, messages: list[Json], build: Callable[[list[Json]], dict[str, Any]], emit: Emit
) -> tuple[Message, Usage, Filtered]:
    """Send messages without their invalid thinking. If the API still refuses a block, drop all thinking."""
    bases = run.conversation.thinking_bases
    filtered = run.thinking_filter.filter(prefix, messages, bases)
    try:
        return *await run.model.reply(build(filtered.messages), emit), filtered
    except InvalidThinking:
        if not bases:
            raise
    run.thinking_filter = ThinkingFilter()
    filtered = run.thinking_filter.filter(prefix, messages, {})._replace(dropped=list(bases))
    return *await run.model.reply(build(filtered.messages), emit), filtered


def _apply_to_messages(run: Run, changes: StepChanges) -> list[Json]:
    """Return the messages to send, with the step's instructions and its edits."""
    instructions = run.instructions if changes.instructions is None else changes.instructions
    check_text(instructions, "instructions")
    note_instructions(run.log, instructions)
    messages = run.conversation.request_messages()
    if changes.messages is None:
        return messages
    edited = Messages()
    edited.items = whole_rounds(to_jsonable_python(changes.messages, exclude_none=True), messages)
    if edited.items[0]["role"] != "user":
        task = {"type": "text", "text": run.conversation.turns[-1].prompt}
        edited.items.insert(0, {"role": "user", "content": [task]})
    if instructions != run.conversation.system[0] and edited.ends_with_user:
        note = f"<notice>\n{instructions_note(instructions)}\n</notice>"
        if json.dumps(note)[1:-1] not in json.dumps(edited.items):  # the edit has cut it
            edited.attach([note])
    return edited.items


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
    if changes.messages is not None and not changes.messages:
        raise AgentError("`prepare_step` left no message to send.")
    changed = {
        name: value for name, value in vars(changes).items() if value is not None and name in vars(step)
    }
    step = replace(step, **changed)
    try:
        run.model.check_price(step.model)
    except NoPriceError as error:
        raise Stop("no_price", str(error)) from error
    if definition.hooks.before_step:
        await run.callbacks.call(definition.hooks.before_step, step, run.context)
    return step, changes


def _build_request(
    run: Run,
    model: str,
    tools: list[Json],
    messages: list[Json],
    output_format: Json | None,
    *,
    allow_calls: bool,
) -> dict[str, Any]:
    system: list[Json] = [{"type": "text", "text": text} for text in run.conversation.system]
    system[-1]["cache_control"] = CACHE
    request = {
        "model": model,
        "max_tokens": run.definition.max_tokens,
        "system": system,
        "messages": messages,
    }
    if run.model.provider != "aws":
        request["cache_control"] = CACHE  # this cache breakpoint moves with the end of the messages
    elif messages[-1]["role"] == "user":  # Bedrock refuses that field for older models
        *blocks, last = messages[-1]["content"]
        request["messages"] = [
            *messages[:-1],
            {"role": "user", "content": [*blocks, last | {"cache_control": CACHE}]},
        ]
    config = {"format": output_format, "effort": run.definition.effort}
    if any(config.values()):
        request["output_config"] = {key: value for key, value in config.items() if value}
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
    paragraph break, so it is moved to the start of the next text block. Either change breaks the signature of
    the thinking that follows it in the reply, so that is dropped too.
    """
    blocks: list[Json] = []
    blank, is_changed = "", False
    for block in content:
        if block.type == "text" and not block.text.strip():
            blank += block.text if blocks and blocks[-1]["type"] == "text" else ""
            is_changed = True
        elif block.type not in ("thinking", "redacted_thinking") or (_is_signed(block) and not is_changed):
            text = {"text": blank + block.text} if block.type == "text" else {}
            blocks.append(block.to_dict(mode="json") | text)
            blank = ""
    return blocks


def _is_signed(block: ContentBlock) -> bool:
    return block.type != "thinking" or bool(block.signature)
