"""The files that pass between the user and a turn: its attachments, and those that its answer names."""

import asyncio
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal
from urllib.parse import unquote

from markdown_it import MarkdownIt

from sandboxd import SandboxdError

from ..attachments import Attachment
from ..errors import AgentError
from ..events import Notice
from ..history import entries, transcript
from ..model import media
from .outcomes import MAX_RESULT_BYTES
from .state import Run

MAX_NOTE = 500
MAX_NAMED = 100
IN_NO_SNAPSHOT = ("/dev/", "/proc/", "/sys/")
MAX_TEXT_WITHOUT_SANDBOX = 400_000
LINKED_FILES_KEPT_FOR = 365 * 24 * 3600
_LOOKS_LIKE_A_FILE = re.compile(r"[^\0\n]*(/[^\0\n/]+|\S\.\w{1,8})")


async def prompt_with(run: Run, text: str, attachments: Sequence[Attachment], turn: int) -> entries.Prompt:
    """Save the attachments in the sandbox, and return the prompt that shows or names each."""
    parts, shown = [text], list[media.Media]()
    for attachment in attachments:
        name, data, more = attachment.name, attachment.data, ""
        if sandbox := run.sandbox_if_any:
            name = f"{transcript.attachments_folder(run.root_id)}/{turn}/{name}"
            await sandbox.write_file(name, data)
        try:
            shown = media.extended(shown, await asyncio.to_thread(media.prepare, attachment.name, data))
            more = " It is shown above."
        except media.NotMediaError:
            if content := _as_text(data, MAX_RESULT_BYTES if sandbox else MAX_TEXT_WITHOUT_SANDBOX):
                more = f" It holds:\n<attachment>\n{content}\n</attachment>"
            elif data and not sandbox:
                detail = f"Without a sandbox, {name} must be an image, a PDF or up to 400 kB of UTF-8 text."
                raise AgentError(detail) from None
        except AgentError as error:
            if not sandbox:
                raise
            run.emit(Notice(str(error)))
            more = f" {error}"
        parts.append(f"The user attached {name} ({len(data):,} bytes).{more}")
    return entries.Prompt(text="\n\n".join(parts), media=run.log.add_media(shown))


async def take_snapshot(
    run: Run, prompt: str, reason: Literal["turn", "turn_end"], keep_for: float | None
) -> str:
    """Take a snapshot that the sandbox's timeline shows with the start of the prompt, and return its id."""
    note = prompt[:MAX_NOTE].replace("\0", " ")
    return (await run.sandbox.snapshot(keep_for=keep_for, note=note, reason=reason)).id


async def record_files(run: Run, end: entries.End, answer: str) -> None:
    """Add to a run's end a snapshot, from which its changes and the files that it names can be read later."""
    turn, end.home = run.conversation.turns[-1], run.workspace.home
    end.user = run.workspace.ids
    if run.is_subagent or not turn.snapshot:  # snapshots are off, or there is no sandbox
        return
    try:
        files = await _find_named(run, answer)
        if files or run.conversation.uses:
            keep_for = LINKED_FILES_KEPT_FOR if files and "](" in answer else run.definition.undo_window
            end.snapshot, end.files = await take_snapshot(run, turn.prompt, "turn_end", keep_for), files
    except SandboxdError as error:
        run.emit(Notice(f"This turn's files cannot be shown, since its snapshot failed. {error.detail}"))


async def _find_named(run: Run, answer: str) -> dict[str, str]:
    """Return the files that an answer names and that the agent's own user may read, with links resolved."""
    names = list(dict.fromkeys(_candidates(answer)))[:MAX_NAMED]
    if not names:
        return {}
    paths = [posixpath.join(run.workspace.home, re.sub("^(sandbox:|file://)", "", name)) for name in names]
    check = 'do if [ -f "$path" ] && [ -r "$path" ]; then readlink -f "$path"; fi; printf "\\0"; done'
    result = await run.sandbox.exec(f"for path in {shlex.join(paths)}; {check}", timeout=60, internal=True)
    found = result.stdout.split("\0")
    files = {name: path.removesuffix("\n") for name, path in zip(names, found, strict=False) if path}
    return {name: path for name, path in files.items() if not path.startswith(IN_NO_SNAPSHOT)}


def _candidates(answer: str) -> Iterator[str]:
    """Yield the targets of links and images, and inline code, that may be paths."""
    if not ("](" in answer or "`" in answer):
        return
    parser = MarkdownIt("commonmark", {"html": False})
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # it refuses file:
    for token in (child for block in parser.parse(answer) for child in block.children or ()):
        target = unquote(str(token.attrs.get("href") or token.attrs.get("src") or ""))
        is_code = token.type == "code_inline" and len(token.content) < 1000
        name = token.content if is_code and _LOOKS_LIKE_A_FILE.fullmatch(token.content) else target
        if 0 < len(name) < 1000 and "\0" not in name and not re.match("https?:|mailto:|#", name):
            yield name


def _as_text(data: bytes, limit: int) -> str | None:
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig") if len(data) <= limit and b"\0" not in data else None
    return None
