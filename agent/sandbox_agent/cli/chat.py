"""`sandbox-agent chat`: a conversation in the terminal."""

import os
import re
import shlex
import sys
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from sandboxd import SandboxdError

from .. import attachments
from ..agent import Agent
from ..context import RunContext
from ..errors import AgentError, ConversationNotFoundError, SandboxUsedError
from ..hooks import Deny
from ..results import ToolCall, Usage
from ..runner.report import describe_call
from .display import Display
from .reports import format_usage, show_history, show_undo
from .screen import Screen
from .stdin import steering

COMMANDS = {
    "/attach": "FILE...: send files with your next message",
    "/undo": "take back the last turn and its files; /undo force if others have used the sandbox",
    "/usage": "tokens, cost and cache",
    "/continue": "go on with a turn that was stopped",
    "/new": "start a new conversation",
    "/help": "this list",
    "/exit": "leave; so does Ctrl-D",
}
RECAP_MESSAGES = 6


@dataclass
class ApprovalPolicy:
    """The `needs_approval` callback for --ask. Once the user has answered "always", no call waits."""

    always: bool = False
    """Whether the user has approved all later calls."""

    def __call__(self, call: ToolCall, context: RunContext) -> bool:
        return not self.always


class Chat:
    """Reads the user's lines, and runs a turn or a slash command for each."""

    def __init__(
        self,
        agent: Agent,
        context: RunContext,
        conversation: str | None,
        screen: Screen,
        policy: ApprovalPolicy,
    ) -> None:
        self._agent = agent
        self._context = context
        self._id = conversation or _new_id()
        self._screen = screen
        self._last_turn = Usage()
        self._policy = policy
        self._attached: list[attachments.Attachment] = []
        self._typed_ahead: deque[str] = deque()
        completer = WordCompleter(list(COMMANDS), sentence=True)
        self._line_editor: PromptSession[str] | None = None
        if sys.stdin.isatty() and sys.stdout.isatty():
            self._line_editor = PromptSession(
                completer=completer, complete_while_typing=False, reserve_space_for_menu=0
            )

    def run_repl(self, resume_command: str) -> None:
        """Chat until the user leaves. `resume_command` is the command line that resumes this chat."""
        where = f"Conversation {self._id} in {self._context.sandbox.name}."
        self._screen.line(f"{where} /help lists commands; type to steer a turn; Ctrl-C stops it.", "dim")
        with suppress(EOFError):
            self._report_errors(self._recap)
            while True:
                self._report_errors(lambda: self._handle_line(self._next_line()))
        with suppress(ConversationNotFoundError):
            self._agent.conversations.get(self._id)
            self._screen.line(f"To go on: {resume_command} --conversation {self._id}", "dim")

    def _report_errors(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (AgentError, SandboxdError) as error:
            self._screen.line(str(error), "red")
        except KeyboardInterrupt:
            self._screen.end_line()

    def _recap(self) -> None:
        """Show the last messages of an existing conversation, and continue its last turn if unfinished."""
        with suppress(ConversationNotFoundError):
            show_history(self._screen, self._agent.conversations.messages(self._id)[-RECAP_MESSAGES:])
            status = self._agent.conversations.get(self._id).status
            if status in ("unfinished", "needs_approval"):
                self._screen.line("Taking up the last turn, which is unfinished.", "dim")
                self._run_turn(None)
            elif status not in ("completed", "empty"):
                self._screen.line(f"The last turn was stopped ({status}). /continue goes on with it.", "dim")

    def _handle_line(self, line: str) -> None:
        match line.lower().split():
            case []:
                pass
            case ["/exit" | "/quit"]:
                raise EOFError
            case ["/help"]:
                for command, description in COMMANDS.items():
                    self._screen.line(f"{command:11}{description}")
            case ["/new"]:
                self._id, self._last_turn, self._policy.always = _new_id(), Usage(), False
                self._screen.line(f"Conversation {self._id}.", "dim")
            case ["/attach", _, *_]:
                self._attach(line.strip().split(maxsplit=1)[1])
            case ["/continue"]:
                self._continue()
            case ["/usage"]:
                self._show_usage()
            case ["/undo"] | ["/undo", "force" | "--force"] as words:
                self._undo(force=len(words) > 1)
            case [first, *rest] if first in COMMANDS or (re.fullmatch(r"/[a-z]+", first) and not rest):
                self._screen.line(f"{line.strip()} is not a command. /help lists them.", "red")
            case _:
                self._run_turn(line.strip())

    def _attach(self, typed: str) -> None:
        """Take one path as it is typed, or several with a shell's quoting, as a terminal pastes them."""
        paths = [typed]
        if not os.path.exists(os.path.expanduser(typed)):
            with suppress(ValueError):
                paths = shlex.split(typed)
        self._attached = attachments.load([*self._attached, *paths])
        self._screen.line(
            f"With your next message: {', '.join(each.name for each in self._attached)}.", "dim"
        )

    def _continue(self) -> None:
        with suppress(ConversationNotFoundError):
            if self._agent.conversations.get(self._id).status != "completed":
                return self._run_turn(None)
        return self._screen.line("There is no stopped turn to go on with.", "red")

    def _run_turn(self, prompt: str | None) -> None:
        """Run a turn to its end, asking the user whenever calls wait for approval."""
        display = Display(self._screen)
        run = partial(self._agent.run_sync, context=self._context, conversation=self._id, on_event=display)
        steer = partial(self._agent.conversations.steer, self._id)
        approvals: dict[str, bool | Deny] = {}
        self._last_turn = Usage()
        while True:
            display.result = None
            try:
                with steering(steer, self._typed_ahead) if self._line_editor else nullcontext():
                    result = run(prompt, approvals=approvals, attachments=self._attached if prompt else ())
            finally:
                if prompt and display.result:
                    self._attached = []
                self._last_turn += display.result.usage if display.result else Usage()
            if not result.pending:
                return
            prompt, approvals = None, {call.id: self._ask_approval(call) for call in result.pending}

    def _ask_approval(self, call: ToolCall) -> bool | Deny:
        while not self._policy.always:
            self._screen.line(describe_call(call), "bold yellow")
            answer = self._read("Run it? [y]es, [n]o, [a]lways, or say what to do instead: ").strip()
            if answer.lower() in ("y", "yes", "n", "no"):
                return answer.lower().startswith("y")
            self._policy.always = answer.lower() in ("a", "always")
            if answer and not self._policy.always:
                return Deny(f"The user said: {answer}")
        return True

    def _show_usage(self) -> None:
        total = Usage()
        with suppress(ConversationNotFoundError):
            total = self._agent.conversations.get(self._id).usage
        self._screen.line(f"Last turn:    {format_usage(self._last_turn)}")
        self._screen.line(f"Conversation: {format_usage(total)}")

    def _undo(self, force: bool) -> None:
        sandbox = self._context.sandbox
        try:
            undone = self._agent.undo_sync(self._id, sandbox=sandbox, force=force)
            show_undo(self._screen, sandbox.name, undone)
        except ConversationNotFoundError:
            self._screen.line("There is no turn to undo.", "red")
        except SandboxUsedError as error:
            self._screen.line(f"{error} To do so, type /undo force.", "red")

    def _next_line(self) -> str:
        return self._typed_ahead.popleft() if self._typed_ahead else self._read("> ")

    def _read(self, question: str) -> str:
        self._screen.end_line()
        if self._line_editor:
            return self._line_editor.prompt(question)
        if not (line := sys.stdin.readline()):
            raise EOFError
        return line


def _new_id() -> str:
    return uuid.uuid4().hex[:16]
