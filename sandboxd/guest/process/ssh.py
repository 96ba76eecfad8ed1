"""SSH connections. Each gets its own `sshd -i` from the image, on a socket pair, so that no port is open."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..protocol.tunnel import splice
from ..protocol.wire import Channel, Json, Refusal
from ..state.defaults import PATH
from ..system.pipes import readable
from ..system.spawn import Env
from ..system.users import User, acting_as
from .launch import Launcher

# The host key is made for this connection alone: the daemon's token is what proves who is at each end.
SCRIPT = (
    "ssh-keygen -q -t ed25519 -N '' -f host_key </dev/null >&2 && "
    'exec "$0" -i -e -f "$PWD/config" -h "$PWD/host_key"'
)
CONFIG = """\
AuthorizedKeysFile {folder}/authorized_keys
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
LogLevel ERROR
Subsystem sftp internal-sftp
SetEnv {variables}
"""
MISSING = "The sandbox has no sshd. Install OpenSSH's server in it: sudo apt-get install openssh-server"
MAX_LOG = 1000


class Ssh:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher

    async def connect(self, channel: Channel, request: Json) -> Json:
        """Tunnel to a new sshd, which runs as `user` and accepts only the public key `key`.

        An empty first message says that sshd has started.
        """
        plan = self._launcher.plan(
            {"user": request["user"], "shell": None, "argv": None, "cwd": "/", "env": {}}, []
        )
        candidates = (f"{folder}/sshd" for folder in f"{plan.env['PATH']}:{PATH}".split(":"))
        if not (sshd := next((path for path in candidates if os.access(path, os.X_OK)), None)):
            raise Refusal("ssh_failed", MISSING)
        assert plan.program
        ours, theirs = socket.socketpair()
        with ours, theirs, _private_folder(plan.user) as folder:
            _write_files(folder, plan.user, plan.env, request["key"])
            with open(log := os.memfd_create("sshd-log"), "rb"):
                argv, stdio = [plan.program, "-c", SCRIPT, sshd], (theirs.fileno(), theirs.fileno(), log)
                self._launcher.start_on(stdio, argv, plan._replace(cwd=folder))
                theirs.close()
                await readable(ours.fileno())
                if not ours.recv(1, socket.MSG_PEEK):  # it ended without a greeting
                    said = os.pread(log, MAX_LOG, 0).decode(errors="replace").strip()
                    raise Refusal("ssh_failed", f"sshd did not start in the sandbox: {said}")
            await channel.send(b"")
            await splice(channel, ours)
        return {}


@contextmanager
def _private_folder(user: User) -> Iterator[str]:
    """Make a folder for one connection. It is in memory, so it is in no snapshot and needs no disk."""
    folder = f"/dev/shm/.sandboxd-ssh-{os.urandom(8).hex()}"
    with acting_as(user):
        os.mkdir(folder, 0o700)
    try:
        yield folder
    finally:
        with suppress(OSError), acting_as(user):
            for name in os.listdir(folder):
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)


def _write_files(folder: str, user: User, env: Env, key: str) -> None:
    config = CONFIG.format(folder=folder, variables=_format_variables(env))
    try:
        if user.uid == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # an init system would have made it
        with acting_as(user):
            for name, text in (("config", config), ("authorized_keys", f"{key}\n")):
                with open(f"{folder}/{name}", "xb") as file:
                    file.write(os.fsencode(text))
    except OSError as error:
        hint = " Free some space in /dev/shm." if error.errno == errno.ENOSPC else ""
        raise Refusal("ssh_failed", f"sshd's files could not be written: {error.strerror}.{hint}") from error


def _format_variables(env: Env) -> str:
    """Quote the variables for `SetEnv`, leaving out those with a line break, which it cannot express."""
    pairs = (f"{name}={value}".replace("\\", "\\\\").replace('"', '\\"') for name, value in env.items())
    return " ".join(f'"{pair}"' for pair in pairs if "\n" not in pair)
