"""The stored format. A conversation is a list of these entries, and every later version must read them."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, model_serializer

from ..results import Usage

Json = dict[str, Any]
ThreadReason = Literal["start", "handoff", "summary"]


class MediaRef(BaseModel):
    """An image or a PDF. Its content is stored once, under its digest."""

    digest: str
    media_type: str
    pages: int


class Turn(BaseModel):
    """The first entry of a turn. Undo removes this entry and all that follow it."""

    kind: Literal["turn"] = "turn"
    prompt: str
    sandbox_id: str
    snapshot: str | None
    alone_since: AwareDatetime | None
    """The sandbox's `caller_since` when the turn began, if this conversation was its latest caller."""
    attachments: list[str] = []
    """The names of the files that came with the prompt."""


class Thread(BaseModel):
    """Starts the messages afresh: at the beginning, after a handoff, or from a summary."""

    kind: Literal["thread"] = "thread"
    system: list[str]
    reason: ThreadReason


class Tools(BaseModel):
    """The tool definitions that requests carry from here on."""

    kind: Literal["tools"] = "tools"
    definitions: list[Json]


class Prompt(BaseModel):
    """A message in the user's role: from the user, or from the agent when it needs another reply."""

    kind: Literal["prompt"] = "prompt"
    text: str
    media: list[MediaRef] = []


class Steer(BaseModel):
    """A message that the user sent during the turn. Storing it removes the message `id` from the inbox."""

    kind: Literal["steer"] = "steer"
    id: str
    text: str


class Facts(BaseModel, extra="allow"):
    """What the model has been told, recorded so that it is told again only of changes.

    A note stores only the fields that it sets. A restarted shell is stored under an extra key.
    """

    instructions: str = ""
    date: str = ""
    environment: str = ""
    project: str = ""
    """The text of AGENTS.md or CLAUDE.md."""
    skills: str = ""
    memory: str = ""
    problems: str = ""
    session: str | None = None
    """The sandbox's session in which the latest command ran."""

    @classmethod
    def of_restarted_shell(cls, original: str, replacement: str) -> "Facts":
        return cls.model_validate({f"shell in place of {original}": replacement})

    def current_shell(self, original: str) -> str:
        """Return the shell that a restart has put in place of `original`, or else `original`."""
        return str(getattr(self, f"shell in place of {original}", original))

    @model_serializer
    def _only_set_fields(self) -> dict[str, str]:
        return {name: value for name, value in self if name in self.model_fields_set}


class Note(BaseModel):
    """Tells the model `text` with the next user message, and records the `facts` that it then knows."""

    kind: Literal["note"] = "note"
    text: str | None = None
    facts: Facts = Field(default_factory=Facts)


class Reply(BaseModel):
    """A complete reply of the model."""

    kind: Literal["reply"] = "reply"
    key: str
    """A random value from which the ids of the reply's calls are derived."""
    content: list[Json]
    stop_reason: str
    model: str
    prompt_tokens: int
    allowed: list[str] | None
    """The tools that `prepare_step` allowed for this reply, or None for all tools."""
    basis: str
    """The hash of all that preceded the reply. See `model/thinking.py`."""
    dropped: list[str]
    """The signatures of thinking that was left out of this reply's request, and so of all later requests."""


class Progress(BaseModel):
    """Marks a tool call as waiting for approval, or as started."""

    kind: Literal["progress"] = "progress"
    call: str
    state: Literal["waiting", "started"]
    at: AwareDatetime
    session: str | None


class Result(BaseModel):
    """The result of a tool call. The model gets `text`."""

    kind: Literal["result"] = "result"
    call: str
    text: str
    summary: str
    is_error: bool
    exit_code: int | None = None
    path: str | None = None
    """The file in the sandbox that has the whole output, if the output was cut."""
    handoff: str | None = None
    media: list[MediaRef] = []
    previews: dict[int, str] = {}
    """The link of each port that the call exposed."""


class Cleared(BaseModel):
    """Leaves all tool results so far, except the last `keep`, out of later requests."""

    kind: Literal["cleared"] = "cleared"
    keep: int


class MediaCleared(BaseModel):
    """Leaves all images and PDFs so far, except the last `keep`, out of later requests."""

    kind: Literal["media_cleared"] = "media_cleared"
    keep: int


class Spent(BaseModel):
    """The usage of one request, which may be a subagent's or a failed one, or the total of an undone turn."""

    kind: Literal["spent"] = "spent"
    usage: Usage
    rounds: int = 1
    """The rounds that began since the last such entry. A retry is none, nor is a custom tool's own agent."""
    is_undone: bool = False


class End(BaseModel):
    """The end of a run."""

    kind: Literal["end"] = "end"
    status: str
    detail: str | None = None
    seconds: float = 0
    snapshot: str | None = None
    """The sandbox's files at this moment."""
    home: str = "/"
    """The sandbox's working directory."""
    user: tuple[int, int] = (0, 0)
    """The uid and gid as which the agent's commands run."""
    files: dict[str, str] = {}
    """The path of each file that the answer names, by the text that names it."""


Entry = (
    Turn
    | Thread
    | Tools
    | Prompt
    | Steer
    | Note
    | Reply
    | Progress
    | Result
    | Cleared
    | MediaCleared
    | Spent
    | End
)
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
