"""The commands of `sandbox-agent`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python

from sandboxd import AsyncClient, Client, NotFoundError, SandboxdError

from .. import attachments
from ..agent import DEFAULT_LIMITS, DEFAULT_MODEL, Agent
from ..blocking import block_on
from ..context import RunContext
from ..errors import AgentError, ConversationNotFoundError, SandboxUsedError, check_name, check_text
from ..history.store import Conversations
from ..results import RunResult, Usage
from ..runner.report import describe_call
from . import options
from .chat import ApprovalPolicy, Chat
from .display import Display
from .reports import format_cost, show_conversations, show_history, show_undo
from .screen import Screen
from .stdin import read_piped

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
conversations_app = typer.Typer(no_args_is_help=True, help="List, show, rename or delete conversations.")
app.add_typer(conversations_app, name="conversations")

ROUNDS = f"{DEFAULT_LIMITS.max_rounds:g}"
COST = f"{DEFAULT_LIMITS.max_cost:g}"
TIME = f"{DEFAULT_LIMITS.max_time:g}"

Id = Annotated[str, typer.Argument(help="The conversation's id.")]
Prompt = Annotated[str | None, typer.Argument(help="Without it, finish the conversation's last turn.")]
Attach = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="Attach a file, or - for standard input. Repeatable.")
]
Force = Annotated[bool, typer.Option("--force", help="Even if someone else has used the sandbox.")]


@app.callback()
def commands() -> None:
    """An agent that works in a sandboxd sandbox."""


@app.command()
def run(
    cli_context: typer.Context,
    name: options.Name,
    task: Prompt = None,
    conversation: options.Conversation = None,
    latest: options.Continue = False,
    model: options.ModelName = DEFAULT_MODEL,
    max_rounds: options.MaxRounds = ROUNDS,
    max_cost: options.MaxCost = COST,
    max_time: options.MaxTime = TIME,
    price: options.PriceText = None,
    shell: options.Shell = None,
    tools: options.Tools = None,
    skills: options.Skills = None,
    summarize_after: options.SummarizeAfter = None,
    ask: options.Ask = False,
    effort: options.EffortLevel = None,
    agent_name: options.AgentName = None,
    approve: Annotated[list[str] | None, typer.Option(metavar="CALL", help="Run this waiting call.")] = None,
    deny: Annotated[list[str] | None, typer.Option(metavar="CALL", help="Refuse this waiting call.")] = None,
    attach: Attach = None,
    as_json: options.Json = False,
) -> None:
    """Do one task, showing the work. Piped input is attached. Exits 0 only if the model completes it."""
    screen = Screen(text_to_stdout=not as_json)
    display = Display(screen)
    status, detail = "interrupted", "Interrupted before the run began."
    approvals = dict.fromkeys(approve or (), True) | dict.fromkeys(deny or (), False)
    try:
        limits = options.parse_limits(max_rounds, max_cost, max_time)
        ask = ask or bool(approvals)
        if agent_name:
            agent = options.import_agent(cli_context, agent_name)
        else:
            agent = options.make_agent(model, limits, price, ask, tools, skills, summarize_after, effort)
        conversation = _choose_conversation(agent, name, conversation, latest)
        files = attachments.load([path for path in attach or () if path != "-"])
        if task is not None:
            check_text(task, "task")
            files += read_piped(screen, wait="-" in (attach or ()))
        elif conversation is None:
            raise AgentError("Give a task, or --conversation ID to finish its last turn.")
        else:
            agent.conversations.get(conversation)
        context = _run_context(name, shell, screen)
        agent.run_sync(
            task,
            context=context,
            attachments=files,
            conversation=conversation,
            approvals=approvals,
            on_event=display,
        )
    except (AgentError, SandboxdError) as error:
        status, detail = "not_started", str(error)
    except (KeyboardInterrupt, SystemExit):
        pass  # a run that had begun has told the display how it ended
    if not (result := display.result):
        screen.line(detail, "red")
        result = RunResult(status=status, text="", detail=detail, conversation="", rounds=0, usage=Usage())
    elif result.pending:
        for call in result.pending:
            screen.line(f"Call {call.id} waits for approval: {describe_call(call)}", "yellow")
        command = options.resume_command(cli_context)
        screen.line(f"Answer with: {command} --conversation {result.conversation} --approve CALL")
    elif result.status == "completed" and not result.rounds and not as_json:
        screen.write_reply(result.text)  # an earlier run completed the turn, so nothing streamed
    screen.end_line()
    if as_json:
        print(json.dumps(asdict(result) | {"usage": _usage_json(result.usage)}))
    elif result.conversation:
        screen.line(f"Conversation {result.conversation}, {format_cost(result.usage)}.", "dim")
    raise typer.Exit({"completed": 0, "interrupted": 130}.get(result.status, 1))


@app.command()
def chat(
    cli_context: typer.Context,
    name: options.Name,
    conversation: options.Conversation = None,
    latest: options.Continue = False,
    model: options.ModelName = DEFAULT_MODEL,
    max_rounds: options.MaxRounds = ROUNDS,
    max_cost: options.MaxCost = COST,
    max_time: options.MaxTime = TIME,
    price: options.PriceText = None,
    shell: options.Shell = None,
    tools: options.Tools = None,
    skills: options.Skills = None,
    summarize_after: options.SummarizeAfter = None,
    ask: options.Ask = False,
    effort: options.EffortLevel = None,
    agent_name: options.AgentName = None,
) -> None:
    """Talk with the agent. The limits are for each turn."""
    with _exit_on_error(Screen(markdown=True)) as screen:
        limits = options.parse_limits(max_rounds, max_cost, max_time)
        policy = ApprovalPolicy()
        asks = policy if ask else False
        if agent_name:
            agent = options.import_agent(cli_context, agent_name)
        else:
            agent = options.make_agent(model, limits, price, asks, tools, skills, summarize_after, effort)
        conversation = _choose_conversation(agent, name, conversation, latest)
        context = _run_context(name, shell, screen)
        Chat(agent, context, conversation, screen, policy).run_repl(options.resume_command(cli_context))


@app.command()
def serve(
    cli_context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 7451,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    allowed_hosts: Annotated[
        str,
        typer.Option(envvar="SANDBOXD_ALLOWED_HOSTS", help="The names that browsers use, besides localhost."),
    ] = "",
    model: options.ModelName = DEFAULT_MODEL,
    max_rounds: options.MaxRounds = ROUNDS,
    max_cost: options.MaxCost = COST,
    max_time: options.MaxTime = TIME,
    price: options.PriceText = None,
    tools: options.Tools = None,
    skills: options.Skills = None,
    summarize_after: options.SummarizeAfter = None,
    ask: options.Ask = False,
    effort: options.EffortLevel = None,
    agent_name: options.AgentName = None,
) -> None:
    """Serve a chat page, and its API. The limits are for each turn."""
    from ..chat import server  # FastAPI is slow to load

    with _exit_on_error(Screen()):
        limits = options.parse_limits(max_rounds, max_cost, max_time)
        if agent_name:
            agent = options.import_agent(cli_context, agent_name)
        else:
            agent = options.make_agent(model, limits, price, ask, tools, skills, summarize_after, effort)
        server.serve(agent, host, port, allowed_hosts.replace(",", " ").split())


@app.command()
def steer(conversation: Id, message: str) -> None:
    """Send a message to a turn in progress. The model gets it with its next request."""
    with _exit_on_error(Screen()):
        Conversations().steer(conversation, message)


@app.command()
def undo(
    conversation: Id,
    force: Force = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be taken back.")] = False,
    as_json: options.Json = False,
) -> None:
    """Take back the last turn, in the conversation and in its sandbox."""
    with _exit_on_error(Screen()) as screen:
        agent = Agent()
        sandbox = Client().sandbox(agent.conversations.get(conversation).sandbox, create=False)
        try:
            undone = agent.undo_sync(conversation, sandbox=sandbox, force=force, dry_run=dry_run)
        except SandboxUsedError as error:
            raise AgentError(f"{error} See the paths with --force --dry-run.") from error
        if as_json:
            print(json.dumps(to_jsonable_python(undone)))
        else:
            show_undo(screen, sandbox.name, undone, dry_run=dry_run)


@conversations_app.command("list")
def list_conversations(
    name: Annotated[str | None, typer.Argument(help="Only those of this sandbox.")] = None,
    as_json: options.Json = False,
    search: Annotated[str, typer.Option(help="Only those with this text in their title or prompts.")] = "",
) -> None:
    """List conversations, the most recently used first."""
    with _exit_on_error(Screen()) as screen:
        infos = Conversations().list(sandbox=name, search=search)
        if as_json:
            items = [to_jsonable_python(info) | {"usage": _usage_json(info.usage)} for info in infos]
            print(json.dumps(items))
        else:
            show_conversations(screen, infos)


@conversations_app.command()
def show(conversation: Id, as_json: options.Json = False) -> None:
    """Show a conversation's messages."""
    with _exit_on_error(Screen(markdown=True)) as screen:
        messages = Conversations().messages(conversation)
        if as_json:
            print(json.dumps(messages))
        else:
            show_history(screen, messages)


@conversations_app.command()
def rename(conversation: Id, title: str) -> None:
    """Give a conversation a title."""
    with _exit_on_error(Screen()):
        Conversations().rename(conversation, title)


@conversations_app.command()
def rm(conversation: Id) -> None:
    """Delete a conversation, and its lines in the sandbox's conversations.jsonl."""
    with _exit_on_error(Screen()) as screen:
        conversations = Conversations()
        name, sandbox = conversations.get(conversation).sandbox, None
        with suppress(NotFoundError):
            sandbox = Client().sandbox(name, create=False) if name else None
        conversations.delete(conversation, sandbox=sandbox)
        screen.line(f"Deleted conversation {conversation}.")


def _choose_conversation(agent: Agent, name: str, conversation: str | None, latest: bool) -> str | None:
    """Return the conversation that --conversation or --continue names, or None for a new one."""
    if conversation is not None:
        check_name(conversation, "conversation id")
        if latest:
            raise AgentError("Give --conversation or --continue, not both.")
        with suppress(ConversationNotFoundError):
            if (owner := agent.conversations.get(conversation).sandbox) != name:
                message = f"Conversation {conversation!r} belongs to the sandbox {owner!r}, not {name!r}."
                raise AgentError(message)
    elif latest:
        if not (infos := agent.conversations.list(sandbox=name, limit=1)):
            raise AgentError(f"The sandbox {name!r} has no conversation to continue.")
        return infos[0].id
    return conversation


def _run_context(name: str, shell: str | None, screen: Screen) -> RunContext:
    if shell is not None:
        check_name(shell, "shell name")
    sandbox = block_on(AsyncClient().sandbox(name))  # blocking tools are given a blocking handle
    if sandbox.created:
        screen.line(f"Created sandbox {name}.", "dim")
    return RunContext(sandbox, shell=shell)


def _usage_json(usage: Usage) -> dict[str, Any]:
    return asdict(usage) | {"cache_read_ratio": usage.cache_read_ratio}


@contextmanager
def _exit_on_error(screen: Screen) -> Iterator[Screen]:
    try:
        yield screen
    except (AgentError, SandboxdError) as error:
        screen.line(str(error), "red")
        raise typer.Exit(1) from None
