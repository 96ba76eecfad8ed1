"""The stored format. A conversation is a list of these, and every later version must read them."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, model_serializer

from ..results import Usage

Json = dict[str, Any]
ThreadReason = Literal["start", "handoff", "summary"]


class Turn(BaseModel):
    """Comes before all that a user's message leads to. Undo cuts here."""

    kind: Literal["turn"] = "turn"
    prompt: str
    sandbox_id: str
    snapshot: str | None
    alone_since: AwareDatetime | None
    """The sandbox's `caller_since`, if we were its caller."""


class Thread(BaseModel):
    """The messages start afresh: at the beginning, after a handoff, or from a summary."""

    kind: Literal["thread"] = "thread"
    system: list[str]
    reason: ThreadReason


class Tools(BaseModel):
    kind: Literal["tools"] = "tools"
    definitions: list[Json]


class Prompt(BaseModel):
    """A message in the user's role: theirs, or one of ours that calls for a reply."""

    kind: Literal["prompt"] = "prompt"
    text: str


class Facts(BaseModel, extra="allow"):
    """What the model has been told, recorded so that it is told again only of changes.

    A note stores only the fields that it sets. A restarted shell is stored under an extra key.
    """

    instructions: str = ""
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
    """`text` goes with the next user message. `facts` are what the model now knows, to compare with later."""

    kind: Literal["note"] = "note"
    text: str | None = None
    facts: Facts = Field(default_factory=Facts)


class Reply(BaseModel):
    kind: Literal["reply"] = "reply"
    key: str
    content: list[Json]
    stop_reason: str
    model: str
    prompt_tokens: int
    allowed: list[str] | None
    """The tools that `prepare_step` left."""
    basis: str
    dropped: list[str]
    """Thinking that was left out of its request, and so of all later ones."""


class Progress(BaseModel):
    kind: Literal["progress"] = "progress"
    call: str
    state: Literal["waiting", "started"]
    at: AwareDatetime
    session: str | None


class Result(BaseModel):
    kind: Literal["result"] = "result"
    call: str
    text: str
    summary: str
    is_error: bool
    exit_code: int | None = None
    path: str | None = None
    """Of the file with the whole output."""
    handoff: str | None = None


class Cleared(BaseModel):
    """All results but the last `keep` are left out of later requests."""

    kind: Literal["cleared"] = "cleared"
    keep: int


class Spent(BaseModel):
    kind: Literal["spent"] = "spent"
    usage: Usage


class End(BaseModel):
    kind: Literal["end"] = "end"
    status: str
    detail: str | None = None


Entry = Turn | Thread | Tools | Prompt | Note | Reply | Progress | Result | Cleared | Spent | End
ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
