"""From an exec request to a running process."""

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
from ..system.spawn import Child, Spawner
from ..system.users import User, acting_as, spawning_as
from .shells import LastStart, Shell, loader, prelude

SHELL_PROGRAMS = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh", "/usr/bin/sh")
MAX_FILE_OVER_QUOTA = 256 << 10


class Plan(NamedTuple):
    program: str | None  # a shell, or None to run `argv` as it is
    user: User
    env: dict[str, str]
    cwd: str
    shell: Shell


class _WaitingShell(NamedTuple):
    """A shell that has started, and reads its script once a line comes on stdin."""

    child: Child
    script: int
    report: int


class Launcher:
    def __init__(self, defaults: Defaults, spawner: Spawner, disk: DiskQuota) -> None:
        self._defaults = defaults
        self._spawner = spawner
        self._disk = disk
        self._last_start = LastStart()
        self._spare: tuple[Plan, _WaitingShell] | None = None

    def plan(self, request: Json, notices: list[str]) -> Plan:
        """Checks the request, and starts nothing."""
        self._defaults.proxy_files.refresh()
        user = self._defaults.find_user(request["user"])
        shell = Shell(request["shell"], notices, self._last_start)
        cwd = self._choose_cwd(request["cwd"], user, shell, notices)
        program = None
        if (shell.name or not request["argv"]) and not (program := _find_shell()):
            raise Refusal("no_shell", "The sandbox has neither bash nor sh. Use `argv`, without `shell`.")
        return Plan(program, user, self._defaults.environment(user) | request["env"], cwd, shell)

    def start(self, plan: Plan, request: Json) -> Child:
        # With no input, stdin is /dev/null: given even an empty pipe, rg searches that and not the files.
        has_input = bool(request["stdin"] or request["keep_stdin_open"])
        if not plan.program:
            env = plan.env | {"PWD": plan.cwd}
            child = self._spawner.spawn(request["argv"], plan.user, plan.cwd, env, has_input=has_input)
            self._apply_quota(child, plan.user)
            return child
        child, script, report = self._take_spare(plan) or self._start_shell(plan)
        self._apply_quota(child, plan.user)
        command = shlex.join(request["argv"]) if request["argv"] else request["command"]
        startup = None if "BASH_ENV" in plan.env else plan[:3]
        text = plan.shell.script(plan.program, plan.env, plan.cwd, command, request["env"], report, startup)
        try:  # not argv, which is limited in size and shown by `ps`
            _append(script, text if has_input else b"exec </dev/null\n" + text)
        finally:
            os.close(script)
        with suppress(BrokenPipeError):
            os.write(child.stdin, b"\n")
        return child

    def start_on_terminal(self, request: Json, tty: int) -> Child:
        """Not a login shell, since Debian's profile would replace the image's PATH."""
        plan = self.plan(request | {"shell": None, "argv": None}, [])
        assert plan.program
        argv = [plan.program, *(("-c", request["command"]) if request["command"] else ("-i",))]
        env = {"TERM": "xterm-256color", "SHELL": plan.program} | plan.env | {"PWD": plan.cwd}
        self._disk.watch()
        return self._spawner.spawn_on_terminal(argv, plan.user, plan.cwd, env, tty)

    def prepare_spare(self, plan: Plan) -> None:
        """Starting bash takes longer than most commands do, and the next is probably like the last."""
        if not plan.program or "BASH_ENV" in plan.env or (self._spare and self._spare[0][:3] == plan[:3]):
            return
        self.drop_spare()
        self._spare = plan, self._start_shell(plan)
        pids.helpers.add(self._spare[1].child.pid)

    def prepare_first_spare(self) -> None:
        """It changes no file, since a restore may follow."""
        with suppress(Refusal):
            user = self._defaults.find_user(None)
            shell = Shell(None, [], self._last_start)
            self.prepare_spare(Plan(_find_shell(), user, self._defaults.environment(user), "/", shell))

    def drop_spare(self) -> None:
        if self._spare:
            _discard(self._spare[1])
            self._spare = None

    def _apply_quota(self, child: Child, user: User) -> None:
        self._disk.watch()
        if self._disk.is_over:
            with suppress(OSError), spawning_as(user):  # only its own user may set a process's limits
                resource.prlimit(child.pid, resource.RLIMIT_FSIZE, (MAX_FILE_OVER_QUOTA, MAX_FILE_OVER_QUOTA))

    def _take_spare(self, plan: Plan) -> _WaitingShell | None:
        if not self._spare or self._spare[0][:3] != plan[:3]:
            return None
        spare, self._spare = self._spare[1], None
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
        """Never one that the user cannot enter, or no command could run to mend that."""
        start = shell.state.get("cwd") or self._defaults.directory()
        if reason := _why_unusable(start, user):
            unusable, start = start, self._defaults.directory()
            start = "/" if _why_unusable(start, user) else start
            notices.append(f"The directory {unusable} {reason}, so this command starts in {start}.")
            shell.update({"cwd": ""})
        cwd = os.path.join(start, requested) if requested else start
        if requested and (reason := _why_unusable(cwd, user)):
            raise Refusal("invalid_path", f"`cwd` is {cwd}, which {reason}.")
        return cwd


def _find_shell() -> str | None:
    return next((path for path in SHELL_PROGRAMS if os.access(path, os.X_OK)), None)


def _why_unusable(directory: str, user: User) -> str | None:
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
    """The offset stays, since the shell reads by it."""
    while data:
        data = data[os.pwrite(fd, data, os.fstat(fd).st_size) :]


def _memory_file() -> int:
    with open(os.memfd_create("sandboxd"), "rb", buffering=0) as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 300)  # clear of the numbers that scripts pick
