"""Named shells as saved state: every command is a fresh bash that loads the state and reports changes.

The script reports the shell's state twice, before the command and from an EXIT trap. Only the difference is
stored, so a later change to the sandbox's `env` still reaches a shell that never set that variable. A command
that starts exactly as the last one did reuses that command's first report.
"""

import json
import os
import re
from contextlib import suppress
from shlex import quote

from ..protocol.layout import SHELLS
from ..system.files import write_atomically
from ..system.spawn import Env

State = dict[str, str]
"""A shell's state. Keys are "cwd", "umask", "extglob", and "var", "alias" or "function" with a name.

Each value is the shell text that restores the item, except for "cwd", a path, and "extglob", a flag.
"""
Parsed = dict[str, tuple[str, str] | None]
"""Maps a statement that declares a variable to its key and value in `State`, or to None if bash owns it."""

MAX_REPORT = 16 << 20

# One line, so that error messages count lines from the start of the command.
BASH_LOADER = (
    'IFS= read -rd "" __sandboxd_setup <&{fd}; eval "$__sandboxd_setup"; read -r || exit; '
    'IFS= read -rd "" __sandboxd_setup <&{fd}; IFS= read -rd "" __sandboxd_command <&{fd}; '
    'exec {fd}<&-; eval "$__sandboxd_setup"; builtin eval -- "$__sandboxd_command"'
)
SH_LOADER = "read -r REPLY || exit; . /proc/self/fd/{fd}"
START = "cd -- @CWD@ || exit 126; unset OLDPWD REPLY; export OLDPWD\n"

# A shell runs this while it waits for its command, if `_can_preload` allows.
BASH_PRELUDE = r"""
__sandboxd_report() {
  builtin local __sandboxd_status=$?
  builtin printf '\0\0\0%s\0' "${PWD-}"; builtin umask; builtin printf '.\0'; builtin declare -p
  builtin printf '.\0'; builtin alias -p; builtin printf '.\0'; builtin declare -f; builtin printf '.\0end'
  builtin return $__sandboxd_status
} >&@FD@
__sandboxd_exit='{ __sandboxd_report && :; } 2>/dev/null'
shopt -qo posix || { # which forbids the name
trap() {
  [[ ${1-} == -- ]] && builtin shift
  [[ $# == 0 || $1 == -[lpP]* ]] && { builtin trap "$@"; builtin return; }
  [[ $# == 1 ]] && builtin set -- - "$1"
  builtin local __sandboxd_signal
  for __sandboxd_signal in "${@:2}"; do
    case $BASHPID:${__sandboxd_signal^^}:$1 in
      $$:EXIT:- | $$:0:-) builtin trap -- "$__sandboxd_exit" EXIT ;;
      $$:EXIT:* | $$:0:*) builtin trap -- "$__sandboxd_exit"$'\n'"$1" EXIT ;;
      *:RETURN:[!-]*) builtin trap -- '[[ ${FUNCNAME-} == trap ]] || { '"$1"$'\n }' RETURN ;;
      *) builtin trap -- "$1" "$__sandboxd_signal" ;;
    esac || builtin return
  done
}
builtin declare -ft trap
}
"""
BASH_UNDO = "unset -f trap __sandboxd_report; unset __sandboxd_exit; "
BASH_SETUP = r"""
shopt -s extglob
builtin eval -- @STATE@ 2>/dev/null || builtin printf broken >&@FD@
builtin shopt @EXTGLOB@ extglob
builtin shopt -s expand_aliases
builtin unset __sandboxd_setup
__sandboxd_report # first
builtin trap -- "$__sandboxd_exit" EXIT
"""

# A plain sh can list no functions and cannot wrap `trap`, so it also reports after the command.
SH_SCRIPT = r"""
__sandboxd_report() {
  __sandboxd_status=$?
  printf '\0\0\0%s\0' "${PWD-}"; umask; printf '.\0'; set; export -p
  printf '.\0'; alias; printf '.\0.\0end'
  return $__sandboxd_status
} >>/proc/self/fd/@FD@
command eval @STATE@ 2>/dev/null || printf broken >>/proc/self/fd/@FD@
__sandboxd_report
trap '{ __sandboxd_report && :; } 2>/dev/null' EXIT
eval @COMMAND@
{ __sandboxd_report && :; } 2>/dev/null
"""

# Matches one statement, which may span lines inside quotes. The first branch is only for speed.
STATEMENT = re.compile(
    r"""(?:[^\n'"\\$]++|\$'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|'[^']*+'|\\.|[^\n])++""", re.DOTALL
)
VARIABLE = re.compile(r"(?:declare -(\S+) |export )?(\w+)(?==|$)")
EXTGLOB = re.compile(r'^declare -\w+ BASHOPTS="[\w:]*extglob', re.MULTILINE)
ALIAS = re.compile(r"(?:alias )?(?:-- )?([^=]+)=")
FUNCTION_START = re.compile(r"^(?=\S+ \(\) \n\{ \n)", re.MULTILINE)
SHELL_OWNED = re.compile(
    r"__sandboxd_\w*|_|BASH(|OPTS|PID|_(?!ENV$)\w+)|COMP_\w+|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME"
    r"|GROUPS|HISTCMD|LINENO|OPT(ARG|IND)|PIPESTATUS|POSIXLY_CORRECT|PPID|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL"
)


class LastStart:
    """The conditions under which a shell last started, and its first report, cached for the next command."""

    def __init__(self) -> None:
        self.conditions: object = None
        self.state: State | None = None
        self.parsed: Parsed = {}


class Shell:
    """One command's use of a shell. Without a name, nothing is loaded or stored."""

    def __init__(self, name: str | None, notices: list[str], last: LastStart) -> None:
        self.name = name
        self._last = last
        self._notices = notices
        self._report: int | None = None
        self._conditions: object = None
        self._before: State | None = None
        self.state = self._load()

    def script(
        self, program: str, env: Env, cwd: str, command: str, overridden: Env, report: int, startup: object
    ) -> bytes:
        """Build the script that `loader` reads. The shell takes ownership of the descriptor `report`.

        Saved variables that are in `overridden` are not loaded. `startup` is everything else that decides how
        the shell starts, or None if that cannot be known.
        """
        statements = self._statements(overridden)
        extglob = "-s" if "extglob" in self.state else "-u"
        self._conditions = (startup, cwd, statements, extglob) if startup and _is_bash(program) else None
        if self._conditions and self._last.conditions == self._conditions:
            self._before = self._last.state
        if self.name:
            self._report = report
        else:
            os.close(report)
        if _is_bash(program):
            setup = BASH_SETUP.replace("__sandboxd_report # first", "") if self._before else BASH_SETUP
            if self.name:
                setup = setup if _can_preload(env) else BASH_PRELUDE + setup
            else:
                setup = f"{BASH_UNDO if _can_preload(env) else ''}exec @FD@>&-"
            template = f"{START}SECONDS=0\n{setup}\0@TEXT@\0"
        else:
            template = START + (SH_SCRIPT if self.name else "eval @COMMAND@")
        values = {"CWD": cwd, "FD": str(report), "STATE": statements, "COMMAND": command, "EXTGLOB": extglob}
        script = re.sub("@([A-Z]+)@", lambda m: command if m[1] == "TEXT" else quote(values[m[1]]), template)
        return os.fsencode(script)

    def finish(self) -> None:
        """Store what the command changed, on top of what overlapping commands have stored meanwhile."""
        if self._report is None:
            return
        with open(self._report, "rb", buffering=0) as file:  # a buffer of MAX_REPORT would be slow to make
            data = os.pread(file.fileno(), min(file.seek(0, os.SEEK_END), MAX_REPORT), 0)
        status, *reports = os.fsdecode(data).split("\0\0\0")
        if status == "broken":
            self._reset()
        reports = [report for report in reports if report.endswith("\0end") and report.count("\0") == 5]
        if len(reports) < (1 if self._before else 2):
            return  # killed, or replaced by `exec`
        last = self._last
        if not (before := self._before):
            before, last.parsed = _parse_report(reports[0], last.parsed)
            last.conditions, last.state = self._conditions, before
        after, _ = _parse_report(reports[-1], last.parsed)
        changes = {key: value for key, value in after.items() if before.get(key) != value}
        for key in before.keys() - after.keys():
            kind, _, name = key.partition(" ")
            changes[key] = f"unset -v {name}" if kind == "var" else ""
        self.update(changes)

    def update(self, changes: State) -> None:
        """Merge `changes` into the stored state. An empty value removes its key."""
        if not changes:
            return
        self.state = {key: value for key, value in (self._load() | changes).items() if value}
        try:
            os.makedirs(SHELLS, 0o700, exist_ok=True)
            data = json.dumps(self.state).encode()
            write_atomically(f"{SHELLS}/{self.name}", data, temporary=f"{SHELLS}/.new")
        except OSError as error:
            self._notices.append(f"The state of shell {self.name!r} was not saved: {error.strerror}.")

    def _statements(self, overridden: Env) -> str:
        """Return the shell text that restores the state.

        Functions come last, since a function may be named like a builtin that the other lines use.
        """
        skipped = {"cwd", "extglob", *(f"var {name}" for name in overridden)}
        keys = sorted(self.state, key=lambda key: key.startswith("function "))
        return "\n".join(self.state[key] for key in keys if key not in skipped)

    def _load(self) -> State:
        if self.name:
            try:
                with open(f"{SHELLS}/{self.name}") as file:
                    return {key: str(value) for key, value in json.load(file).items()}
            except FileNotFoundError:
                pass
            except (OSError, ValueError, AttributeError):
                self._reset()
        return {}

    def _reset(self) -> None:
        self._notices.append(f"The saved state of shell {self.name!r} could not be loaded, so it was reset.")
        with suppress(OSError):
            os.unlink(f"{SHELLS}/{self.name}")


def loader(program: str, script: int) -> str:
    """Return the text for `program -c`. It waits for a line on stdin, then runs the descriptor `script`."""
    return (BASH_LOADER if _is_bash(program) else SH_LOADER).format(fd=script)


def prelude(program: str, env: Env, report: int) -> bytes:
    """Return the first part of the script, which a shell reads before its command is known."""
    text = BASH_PRELUDE.replace("@FD@", str(report)) if _can_preload(env) else ""
    return f"{text}\0".encode() if _is_bash(program) else b""


def _can_preload(env: Env) -> bool:
    """Whether the prelude can run early. With these variables set, its effects could be visible."""
    return "SHELLOPTS" not in env and "BASH_ENV" not in env


def _is_bash(program: str) -> bool:
    return program.endswith("/bash")


def _parse_report(report: str, cache: Parsed) -> tuple[State, Parsed]:
    """Parse a report into a state. Also returns the `cache` of parsed variables for the next report."""
    cwd, *sections, _ = report.split("\0")
    umask, variables, aliases, functions = (section.removesuffix(".") for section in sections)
    state = {"cwd": cwd, "umask": f"umask {umask.strip()}"}
    if EXTGLOB.search(variables):  # the only option that is saved, because saved functions' patterns need it
        state["extglob"] = "on"
    for text in FUNCTION_START.split(functions):
        if (name := text.partition(" ")[0]) not in ("", "trap", "__sandboxd_report"):
            state[f"function {name}"] = state.get(f"function {name}", "") + text
    statements = STATEMENT.findall(variables)
    parsed = {text: cache[text] if text in cache else _parse_variable(text) for text in statements}
    state.update(filter(None, parsed.values()))
    for statement in STATEMENT.findall(aliases):
        if match := ALIAS.match(statement):
            state[f"alias {match[1]}"] = statement if statement.startswith("alias ") else f"alias {statement}"
    # One of bash's own variables holds the whole command, which may be too long to cache.
    return state, {text: found for text, found in parsed.items() if found or len(text) < 1000}


def _parse_variable(statement: str) -> tuple[str, str] | None:
    """Return a declaration's key and text without its read-only flag, or None if it is not to be saved."""
    if not (match := VARIABLE.match(statement)) or SHELL_OWNED.fullmatch(match[2]):
        return None
    if match[1]:
        statement = f"declare -{match[1].replace('r', '') or '-'} {statement[match.start(2) :]}"
    return f"var {match[2]}", statement
