"""Builds a thread's messages according to the rules of the Messages API."""

from collections.abc import Container, Iterator, Sequence

from ..model.thinking import signature_of
from .entries import Json

CLEARED = "[This old result was cleared to save room.]"
MEDIA_CLEARED: Json = {"type": "text", "text": "[An image or a PDF was cleared here to save room.]"}


class Messages:
    """The messages of one thread.

    A message is replaced and never changed in place, because `ThinkingFilter` caches by identity.
    """

    def __init__(self) -> None:
        self.items: list[Json] = []

    @property
    def ends_with_user(self) -> bool:
        return bool(self.items) and self.items[-1]["role"] == "user"

    @property
    def search_pending(self) -> bool:
        """Whether the last reply asked for a search that the provider has yet to run."""
        index = self._last_reply_index()
        return index is not None and bool(pending_searches(self.items[index]["content"]))

    def add(self, role: str, blocks: list[Json]) -> None:
        if blocks:
            self.items.append({"role": role, "content": blocks})

    def add_prompt(self, texts: Sequence[str], media: Sequence[Json] = ()) -> None:
        """Add a user message. A pending search is dropped first, because only tool results may follow it."""
        if (index := self._last_reply_index()) is not None:
            content = self.items[index]["content"]
            if not (remaining := finalized(content)):
                del self.items[index]
            elif remaining != content:
                self.items[index] = {"role": "assistant", "content": remaining}
        self.add("user", [*media, *({"type": "text", "text": text} for text in texts)])

    def attach(self, notes: Sequence[str]) -> None:
        """Add notes to the last message, the user's. While a search is pending they go inside a result."""
        *blocks, last = self.items[-1]["content"]
        if self.search_pending and isinstance(last["content"], list):
            blocks.append(last | {"content": [*last["content"], {"type": "text", "text": "\n".join(notes)}]})
        elif self.search_pending:
            blocks.append(last | {"content": "\n".join([last["content"], *notes])})
        else:
            blocks += [last, *({"type": "text", "text": note} for note in notes)]
        self.items[-1] = {"role": "user", "content": blocks}

    def clear_results(self, keep: int, spared_tools: Container[str]) -> None:
        """Blank old tool results, except the last `keep`, those not yet sent and those of `spared_tools`."""
        blocks = [block for message in self.items for block in message["content"]]
        uses = [block for block in blocks if block["type"] == "tool_use"]
        unread = sum(block["type"] == "tool_result" for block in self.items[-1]["content"])
        old = uses[: max(0, len(uses) - max(keep, unread))]
        ids = {use["id"] for use in old if use["name"] not in spared_tools}
        for index, message in enumerate(self.items):
            if any(block.get("tool_use_id") in ids for block in message["content"]):
                content = [
                    block | {"content": CLEARED} if block.get("tool_use_id") in ids else block
                    for block in message["content"]
                ]
                self.items[index] = message | {"content": content}

    def media(self) -> list[Json]:
        """Return the blocks of images and PDFs, oldest first."""
        return [block for message in self.items for block in _media_in(message["content"])]

    def clear_media(self, keep: int) -> None:
        """Replace all images and PDFs but the last `keep` with a line of text."""
        old = {id(block) for block in self.media()[: -keep or None]}

        def cleared(block: Json) -> Json:
            if block["type"] == "tool_result" and isinstance(block["content"], list):
                return block | {"content": list(map(cleared, block["content"]))}
            return MEDIA_CLEARED if id(block) in old else block

        for index, message in enumerate(self.items):
            if any(id(block) in old for block in _media_in(message["content"])):
                self.items[index] = message | {"content": list(map(cleared, message["content"]))}

    def unsent_media(self) -> int:
        """Count the images and PDFs in the last message, which the model has yet to see."""
        return len(list(_media_in(self.items[-1]["content"]))) if self.ends_with_user else 0

    def _last_reply_index(self) -> int | None:
        newest_first = reversed(range(len(self.items)))
        return next((index for index in newest_first if self.items[index]["role"] == "assistant"), None)


def _media_in(blocks: list[Json]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] in ("image", "document"):
            yield block
        elif block["type"] == "tool_result" and isinstance(block["content"], list):
            yield from _media_in(block["content"])


def pending_searches(content: list[Json]) -> set[str]:
    """Return the ids of a reply's searches that the provider has yet to run."""
    requested = {block["id"] for block in content if block["type"] == "server_tool_use"}
    return requested - {block.get("tool_use_id") for block in content}


def finalized(content: list[Json]) -> list[Json]:
    """Trim a reply that will not be continued. The API refuses a pending search, and thinking at the end."""
    ids = pending_searches(content)
    remaining = [block for block in content if block.get("id") not in ids]
    while remaining and signature_of(remaining[-1]):
        remaining.pop()
    return remaining


def whole_rounds(edited: list[Json], original: list[Json]) -> list[Json]:
    """Mend a caller's selection of messages, so that each call is next to its result, as the API demands."""

    def ids(message: Json | None, key: str) -> list[str]:
        kind = "tool_use" if key == "id" else "tool_result"
        return [block[key] for block in message["content"] if block["type"] == kind] if message else []

    edited = [
        each | {"content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each["content"], str)
        else each
        for each in edited
    ]
    calls = {id: message for message in original for id in ids(message, "id")}
    results = {id: message for message in original for id in ids(message, "tool_use_id")}
    mended: list[Json] = []
    for before, message, after in zip([None, *edited], edited, [*edited[1:], None], strict=False):
        if (answered := ids(message, "tool_use_id")) and answered[0] in calls.keys() - ids(before, "id"):
            mended.append(calls[answered[0]])
        mended.append(message)
        if (asked := ids(message, "id")) and asked[0] in results.keys() - ids(after, "tool_use_id"):
            mended.append(results[asked[0]])
    return mended
