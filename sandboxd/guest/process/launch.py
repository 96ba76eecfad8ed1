"""Turns an exec request into a running process, using a spare shell where one fits."""

import errno
import fcntl
import os
import resource
import shlex
import signal
from contextlib import suppress
from typing import NamedTuple

from ..protocol.wire import Json, Refusal
from ..state.defaults import Defaults
from ..state.quota import DiskQuota
from ..system import pids
from ..system.spawn import Child, Env, Spawner
from ..system.users import User, acting_as, spawning_as
from .shells import LastStart, Shell, loader, prelude

SHELL_PROGRAMS = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh")
MAX_FILE_OVER_QUOTA = 256 << 10


class Plan(NamedTuple):
    program: str | None  # a shell, or None to run `argv` as it is
    user: User
    env: Env
    cwd: str
    shell: Shell

    @property
    def startup(self) -> object:
        """What a shell process is started with. A spare shell serves any plan for which this is equal."""
        return self.program, self.user, self.env


class _WaitingShell(NamedTuple):
    """A shell that has started, and reads its script once a line comes on stdin."""

    child: Child
    script: int
    report: int


class Launcher:
    def __init__(self, defaults: Defaults, spawner: Spawner, disk: DiskQuota) -> None:
        self._defaults, self._spawner, self._disk = defaults, spawner, disk
        self._last_start = LastStart()
        self._spare: _WaitingShell | None = None
        self._spare_startup: object = None

    def plan(self, request: Json, notices: list[str]) -> Plan:
        """Check the request, and work out its user, directory, environment and shell. Starts nothing."""
        self._defaults.refresh_files()
        user = self._defaults.find_user(request["user"])
        shell = Shell(request["shell"], notices, self._last_start)
        cwd = self._choose_cwd(request["cwd"], user, shell, notices)
        needs_shell = shell.name or not request["argv"]
        program = _find_shell() if needs_shell else None
        if needs_shell and not program:
            raise Refusal("no_shell", "The sandbox has neither bash nor sh. Use `argv`, without `shell`.")
        return Plan(program, user, self._defaults.environment(user) | request["env"], cwd, shell)

    def start(self, plan: Plan, request: Json, *, use_spare: bool = True) -> Child:
        """Start the planned command.

        A shell gets its script through a memory file, since argv is limited in size and shown by `ps`. With
        no input, stdin is /dev/null: given even an empty pipe, rg would search the pipe and not the files.
        """
        has_input = bool(request["stdin"] or request["keep_stdin_open"])
        if not plan.program:
            env = plan.env | {"PWD": plan.cwd}
            child = self._spawner.spawn(request["argv"], plan.user, plan.cwd, env, has_input=has_input)
            self._apply_quota(child, plan.user)
            return child
        spare = self._take_spare(plan) if use_spare else None
        child, script, report = spare or self._start_shell(plan)
        self._apply_quota(child, plan.user)
        command = shlex.join(request["argv"]) if request["argv"] else request["command"]
        startup = None if "BASH_ENV" in plan.env else plan.startup
        text = plan.shell.script(plan.program, plan.env, plan.cwd, command, request["env"], report, startup)
        try:
            _append(script, text if has_input else b"exec </dev/null\n" + text)
        finally:
            os.close(script)
        with suppress(BrokenPipeError):
            os.write(child.stdin, b"\n")
        return child

    def start_on(self, stdio: tuple[int, int, int], argv: list[str], plan: Plan) -> Child:
        """Start a program with the given descriptors as its standard streams."""
        self._disk.watch()
        return self._spawner.spawn_on(stdio, argv, plan.user, plan.cwd, plan.env | {"PWD": plan.cwd})

    def start_on_terminal(self, request: Json, tty: int) -> Child:
        """Start the request's `argv`, or else a shell, on `tty`.

        The shell is not a login shell, since Debian's profile would replace the image's PATH.
        """
        plan = self.plan(request | {"shell": None, "argv": None}, [])
        assert plan.program
        shell = [plan.program, "-c", request["command"]] if request["command"] else [plan.program, "-i"]
        argv = request.get("argv") or shell
        env = {"TERM": "xterm-256color", "SHELL": plan.program} | plan.env | {"PWD": plan.cwd}
        self._disk.watch()
        return self._spawner.spawn_on_terminal(argv, plan.user, plan.cwd, env, tty)

    def prepare_spare(self, plan: Plan) -> None:
        """Start a spare shell for a command like this one.

        Starting bash takes longer than most commands do, and the next command is probably like the last.
        """
        has_spare = self._spare is not None and self._spare_startup == plan.startup
        if has_spare or not plan.program or "BASH_ENV" in plan.env:
            return
        self.drop_spare()
        self._spare, self._spare_startup = self._start_shell(plan), plan.startup
        pids.helpers.add(self._spare.child.pid)

    def prepare_first_spare(self) -> None:
        """Start a spare shell with the defaults. This changes no file, since a restore may follow."""
        with suppress(Refusal):
            user = self._defaults.find_user(None)
            shell = Shell(None, [], self._last_start)
            self.prepare_spare(Plan(_find_shell(), user, self._defaults.environment(user), "/", shell))

    def drop_spare(self) -> None:
        if self._spare:
            _discard(self._spare)
            self._spare = None

    def _apply_quota(self, child: Child, user: User) -> None:
        """Start watching the disk. If the sandbox is over its limit, let the child write only small files."""
        self._disk.watch()
        if self._disk.is_over:
            with suppress(OSError), spawning_as(user):  # only its own user may set a process's limits
                resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (MAX_FILE_OVER_QUOTA, MAX_FILE_OVER_QUOTA))

    def _take_spare(self, plan: Plan) -> _WaitingShell | None:
        if not self._spare or self._spare_startup != plan.startup:
            return None
        spare, self._spare = self._spare, None
        if spare.child.exit_code.done():
            _discard(spare)
            return None
        pids.helpers.discard(spare.child.pid)
        os.kill(spare.child.pid, signal.SIGCONT)  # in case of `kill -STOP -1`
        return spare

    def _start_shell(self, plan: Plan) -> _WaitingShell:
        assert plan.program
        fds = script, report = _memory_file(), _memory_file()
        _append(script, prelude(plan.program, plan.env, report))
        argv = [plan.program, "-c", loader(plan.program, script), os.path.basename(plan.program)]
        return _WaitingShell(self._spawner.spawn(argv, plan.user, "/", plan.env, fds), script, report)

    def _choose_cwd(self, requested: str | None, user: User, shell: Shell, notices: list[str]) -> str:
        """Choose the working directory.

        If the user cannot enter the shell's saved directory or the default one, fall back to another.
        Otherwise no command could run to fix the problem.
        """
        start = shell.state.get("cwd") or self._defaults.directory()
        if reason := _why_unusable(start, user):
            unusable, start = start, self._defaults.directory()
            start = "/" if _why_unusable(start, user) else start
            notices.append(f"The directory {unusable} {reason}, so this command starts in {start}.")
            shell.update({"cwd": ""})
        cwd = os.path.join(start, user.expand_home(requested)) if requested else start
        if requested and (reason := _why_unusable(cwd, user)):
            raise Refusal("invalid_path", f"`cwd` is {cwd}, which {reason}.")
        return cwd


def _find_shell() -> str | None:
    return next((path for path in SHELL_PROGRAMS if os.access(path, os.X_OK)), None)


def _why_unusable(directory: str, user: User) -> str | None:
    """Say why the user cannot enter the directory, or return None if the user can."""
    try:
        with acting_as(user):
            os.stat(f"{directory}/.")
    except PermissionError:
        return f"is closed to {user.name}"
    except OSError as error:
        return "does not exist" if error.errno == errno.ENOENT else "is not a directory"
    return None


def _discard(spare: _WaitingShell) -> None:
    pids.helpers.discard(spare.child.pid)
    for fd in (spare.child.stdin, *spare.child.outputs, spare.script, spare.report):
        os.close(fd)  # it exits at the end of its stdin


def _append(fd: int, data: bytes) -> None:
    """Append to a file without moving its offset, which the shell shares and reads by."""
    while data:
        data = data[os.pwrite(fd, data, os.fstat(fd).st_size) :]


def _memory_file() -> int:
    with open(os.memfd_create("sandboxd"), "rb", buffering=0) as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 300)  # above the descriptors that scripts use
