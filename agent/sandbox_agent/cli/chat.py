"""`sandbox-agent chat`."""

import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from sandboxd import SandboxdError

from ..agent import Agent
from ..context import RunContext
from ..errors import AgentError, ConversationNotFoundError, SandboxUsedError
from ..hooks import Deny
from ..results import ToolCall, Usage
from ..runner.report import describe
from .display import Display
from .reports import show_history, show_undo, usage_of
from .screen import Screen

COMMANDS = {
    "/undo": "take back the last turn and its files; /undo force if others have used the sandbox",
    "/usage": "tokens, cost and cache",
    "/continue": "go on with a turn that was stopped",
    "/new": "start a new conversation",
    "/help": "this list",
    "/exit": "leave; so does Ctrl-D",
}
RECAP = 6  # messages


@dataclass
class Asking:
    """Whether commands wait. One that need not must not end the run, since its limits would start afresh."""

    always: bool = False
    """The user has approved all that is to come."""

    def __call__(self, call: ToolCall, context: RunContext) -> bool:
        return not self.always


class Chat:
    def __init__(
        self, agent: Agent, context: RunContext, conversation: str | None, screen: Screen, asking: Asking
    ) -> None:
        self._agent = agent
        self._context = context
        self._id = conversation or _new_id()
        self._screen = screen
        self._last_turn = Usage()
        self._asking = asking
        completer = WordCompleter(list(COMMANDS), sentence=True)
        self._keyboard: PromptSession[str] | None = None
        if sys.stdin.isatty() and sys.stdout.isatty():
            self._keyboard = PromptSession(
                completer=completer, complete_while_typing=False, reserve_space_for_menu=0
            )

    def talk(self, again: str) -> None:
        """`again` is the command that starts such a chat."""
        name = self._context.sandbox.name
        self._screen.line(
            f"Conversation {self._id} in {name}. /help lists commands; Ctrl-C stops a turn.", "dim"
        )
        with suppress(EOFError):
            self._attempt(self._recap)
            while True:
                self._attempt(lambda: self._obey(self._read("> ")))
        with suppress(ConversationNotFoundError):
            self._agent.conversations.get(self._id)
            self._screen.line(f"To go on: {again} --conversation {self._id}", "dim")

    def _attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (AgentError, SandboxdError) as error:
            self._screen.line(str(error), "red")
        except KeyboardInterrupt:
            self._screen.end_line()

    def _recap(self) -> None:
        with suppress(ConversationNotFoundError):
            show_history(self._screen, self._agent.conversations.messages(self._id)[-RECAP:])
            status = self._agent.conversations.get(self._id).status
            if status in ("unfinished", "needs_approval"):
                self._screen.line("Taking up the last turn, which is unfinished.", "dim")
                self._turn(None)
            elif status not in ("completed", "empty"):
                self._screen.line(f"The last turn was stopped ({status}). /continue goes on with it.", "dim")

    def _obey(self, line: str) -> None:
        match line.lower().split():
            case []:
                pass
            case ["/exit" | "/quit"]:
                raise EOFError
            case ["/help"]:
                for command, what in COMMANDS.items():
                    self._screen.line(f"{command:11}{what}")
            case ["/new"]:
                self._id, self._last_turn, self._asking.always = _new_id(), Usage(), False
                self._screen.line(f"Conversation {self._id}.", "dim")
            case ["/continue"]:
                self._continue()
            case ["/usage"]:
                self._usage()
            case ["/undo"] | ["/undo", "force" | "--force"] as words:
                self._undo(force=len(words) > 1)
            case [first, *rest] if first in COMMANDS or (re.fullmatch(r"/[a-z]+", first) and not rest):
                self._screen.line(f"{line.strip()} is not a command. /help lists them.", "red")
            case _:
                self._turn(line.strip())

    def _continue(self) -> None:
        with suppress(ConversationNotFoundError):
            if self._agent.conversations.get(self._id).status != "completed":
                return self._turn(None)
        return self._screen.line("There is no stopped turn to go on with.", "red")

    def _turn(self, prompt: str | None) -> None:
        display = Display(self._screen)
        approvals: dict[str, bool | Deny] = {}
        self._last_turn = Usage()
        while True:
            display.result = None
            try:
                result = self._agent.run_sync(
                    prompt,
                    context=self._context,
                    conversation=self._id,
                    approvals=approvals,
                    on_event=display,
                )
            finally:
                self._last_turn += display.result.usage if display.result else Usage()
            if not result.pending:
                return
            prompt, approvals = None, {call.id: self._approval(call) for call in result.pending}

    def _approval(self, call: ToolCall) -> bool | Deny:
        while not self._asking.always:
            self._screen.line(describe(call), "bold yellow")
            answer = self._read("Run it? [y]es, [n]o, [a]lways, or say what to do instead: ").strip()
            if answer.lower() in ("y", "yes", "n", "no"):
                return answer.lower().startswith("y")
            self._asking.always = answer.lower() in ("a", "always")
            if answer and not self._asking.always:
                return Deny(f"The user said: {answer}")
        return True

    def _usage(self) -> None:
        total = Usage()
        with suppress(ConversationNotFoundError):
            total = self._agent.conversations.get(self._id).usage
        self._screen.line(f"Last turn:    {usage_of(self._last_turn)}\nConversation: {usage_of(total)}")

    def _undo(self, force: bool) -> None:
        sandbox = self._context.sandbox
        try:
            show_undo(
                self._screen, sandbox.name, self._agent.undo_sync(self._id, sandbox=sandbox, force=force)
            )
        except ConversationNotFoundError:
            self._screen.line("There is no turn to undo.", "red")
        except SandboxUsedError as error:
            self._screen.line(f"{error} To do so, type /undo force.", "red")

    def _read(self, question: str) -> str:
        self._screen.end_line()
        if self._keyboard:
            return self._keyboard.prompt(question)
        if not (line := sys.stdin.readline()):
            raise EOFError
        return line


def _new_id() -> str:
    return uuid.uuid4().hex[:16]
