"""Turning an exec request into a program, a directory and an environment."""

import os
import shlex
from typing import NamedTuple

from .defaults import Defaults
from .shells import Shell
from .users import User
from .wire import Json, Refusal

SHELL_PROGRAMS = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh")


class Launch(NamedTuple):
    argv: list[str]
    user: User
    cwd: str
    env: dict[str, str]
    fds: list[int]  # for the child; the caller closes them
    shell: Shell


def plan(request: Json, defaults: Defaults, notices: list[str]) -> Launch:
    user = defaults.find_user(request["user"])
    shell = Shell(request["shell"], notices)
    cwd = _directory(request["cwd"], shell, defaults, notices)
    env = defaults.environment(user) | {"PWD": cwd} | request["env"]
    if request["argv"] and not shell.name:
        return Launch(request["argv"], user, cwd, env, [], shell)
    program = next((path for path in SHELL_PROGRAMS if os.access(path, os.X_OK)), None)
    if not program:
        raise Refusal("no_shell", "The sandbox has neither bash nor sh. Use `argv`, without `shell`.")
    command = shlex.join(request["argv"]) if request["argv"] else request["command"]
    argv, fds = shell.prepare(program, command, request["env"])
    return Launch(argv, user, cwd, env, fds, shell)


def _directory(asked: str | None, shell: Shell, defaults: Defaults, notices: list[str]) -> str:
    start = shell.state.get("cwd") or defaults.directory()
    if "cwd" in shell.state and not os.path.isdir(start):
        gone, start = start, defaults.directory()
        notices.append(f"The shell's directory {gone} no longer exists, so it is back in {start}.")
        shell.update({"cwd": ""})
    if not asked:
        return start
    cwd = os.path.join(start, asked)
    if not os.path.isdir(cwd):
        raise Refusal("invalid_path", f"`cwd` is {cwd}, which is not a directory in the sandbox.")
    return cwd
