"""Parses skills. A skill is a folder with a SKILL.md, whose front matter says when to use it."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

import yaml

from ..errors import AgentError

MAX_SKILL = 256 << 10
MAX_DESCRIPTION = 1024

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_UNUSED_KEY = re.compile(
    r"(?im)^(?!(?:name|description)[ \t]*:)[\w-]+[ \t]*:(?:[ \t].*)?\n(?:(?:[ \t-].*)?\n)*"
)


@dataclass(frozen=True)
class Skill:
    """A parsed SKILL.md. Its `folder` is in the sandbox if `in_sandbox`, or else on the caller's machine."""

    name: str
    description: str
    body: str
    folder: str
    in_sandbox: bool


def decode(path: str, data: bytes) -> str:
    """Decode a UTF-8 file, dropping any byte order mark and normalizing line endings."""
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AgentError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from error


def parse(path: PurePath, data: bytes, *, in_sandbox: bool) -> Skill:
    """Parse a SKILL.md. Raises AgentError with a message that says how to fix the file."""
    if len(data) > MAX_SKILL:
        raise AgentError(f"{path} is over {MAX_SKILL >> 10} KiB. Move the details to files beside it.")
    text = decode(str(path), data)
    if not (front_matter := _FRONT_MATTER.match(text)):
        raise AgentError(f"{path} must begin with front matter: a `description:` between two lines of ---.")
    fields = _parse_front_matter(path, front_matter[1], text.count("\n", 0, front_matter.start(1)))
    name, description = fields.get("name") or path.parent.name, fields.get("description")
    if not (isinstance(description, str) and description.strip()):
        raise AgentError(f"{path} needs a `description` in its front matter, as text. Try it in quotes.")
    if not (isinstance(name, str) and len(name) <= 128):
        raise AgentError(f"{path} needs a `name` that is text, of at most 128 characters.")
    summary = " ".join(description.split())[:MAX_DESCRIPTION]
    body = text[front_matter.end() :].strip()
    return Skill(" ".join(name.split()), summary, body, str(path.parent), in_sandbox)


def _parse_front_matter(path: PurePath, text: str, lines_before: int) -> dict[str, object]:
    """Parse YAML front matter into a dict with lowercase keys.

    People write `description: Use when: ...`, which is not valid YAML but is unambiguous. Such a line is
    first rewritten as a block scalar. The keys that we do not use are blanked, whatever their values are.
    """
    text = _UNUSED_KEY.sub(lambda match: "\n" * match[0].count("\n"), text)
    text = re.sub(r"(?im)^(description:)[ \t]+(?![\"'|>\[{])(.*(?:: | #).*|[`*@%&!].*)$", r"\1 |-\n \2", text)
    try:
        fields = yaml.load(text, yaml.BaseLoader)  # all values stay text, also `no` and `1.10`
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" near line {mark.line + lines_before + 1}" if mark else ""
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply")
        raise AgentError(f"{path} has front matter that is not valid YAML{where}: {cause}.") from error
    return {str(key).lower(): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def load_folders(folders: Iterable[str | os.PathLike[str]]) -> dict[str, Skill]:
    """Load skills from the caller's machine, by name. Each folder is a skill, or a folder of skills."""
    skills: dict[str, Skill] = {}
    for folder in (Path(folder).expanduser().absolute() for folder in folders):
        pattern = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
        if not (paths := sorted(folder.glob(pattern)) or sorted(folder.glob(f"*/{pattern}"))):
            raise AgentError(f"{folder} is not a folder with a SKILL.md, nor one of such folders.")
        for path in paths:
            try:
                with path.open("rb") as file:
                    skill = parse(path, file.read(MAX_SKILL + 1), in_sandbox=False)
            except OSError as error:
                raise AgentError(f"Cannot read {path}: {error.strerror}.") from error
            if skills.setdefault(skill.name, skill) != skill:
                raise AgentError(f"{path} has the name {skill.name!r}, as {skills[skill.name].folder} does.")
    return skills
