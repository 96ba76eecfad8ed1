"""`ssh` and `ssh-config`, and the hidden `ssh-proxy`, which ssh runs to reach a sandbox."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Annotated

import typer

from ...client import Client, Tunnel
from ...client.discovery import data_dir, find_url
from ...errors import InvalidRequestError, SandboxdError, UnavailableError
from ..errors import exit_on_error
from ..options import Name, User
from ..output.stdio import STDOUT, print_line, print_message, read_stdin, write

SUFFIX = ".sandboxd"
DEFAULT_USER = "sandbox"  # the default image's
SSH_FAILED = 255  # ssh's own exit code when it cannot connect
FORWARDING = (
    "Your ssh configuration forwards your agent or display to every host, and so would to sandboxes. "
    "ssh uses the first value that it finds, so put these lines at the top of ~/.ssh/config."
)
# ssh pastes the host and the user into a shell command. They are in single quotes there, so may have none.
MATCH = f'''Match originalhost "*{SUFFIX},!*'*" user "*,!*'*"'''


def ssh(
    name: Name,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[COMMAND]", help="By default, a login shell.")
    ] = None,
    user: User = None,
) -> None:
    """Log in to a sandbox with ssh, or run a command in it."""
    with exit_on_error(SSH_FAILED):
        options = [f"-o{option} {value}" for option, value in _options().items()]
        box = Client().sandbox(name, create=False)
        # In a shell of its own, so that it takes no notices from another.
        account = box.exec(["id", "-un"], user=user, shell="sandboxd-ssh", internal=True)
        for notice in account.notices:
            print_message(notice)
        if account.exit_code:
            raise InvalidRequestError("unknown_user", f"ssh needs a user with a name: {account.stderr}")
        host = name.replace("@", "+") + SUFFIX
        argv = ["ssh", *options, "-l", account.stdout.strip(), "--", host, *(words or [])]
        os.execv(_find_program("ssh"), argv)


def print_config(
    user: Annotated[
        str, typer.Option("--user", "-u", metavar="USER", help="Who to log in as, unless ssh is told.")
    ] = DEFAULT_USER,
) -> None:
    """Print the lines for ~/.ssh/config that make NAME.sandboxd a host for ssh, scp, rsync and editors."""
    lines = [f"  {option} {value}" for option, value in ({"User": _quote(user)} | _options()).items()]
    # The first line is empty, in case the file's last line has no end. The last lets these lines come first.
    print_line("\n".join(["", MATCH, *lines, "Match all"]))
    effective = subprocess.run([_find_program("ssh"), "-G", f"name{SUFFIX}"], capture_output=True, text=True)
    if re.search(r"(?m)^forward(agent|x11) (?!no$)", effective.stdout):
        print_message(FORWARDING)


def proxy(user: str, host: str) -> None:
    """Join stdin and stdout to a new sshd in a sandbox."""
    name = host[: -len(SUFFIX)].replace("+", "@")
    key = _ensure_key().with_suffix(".pub").read_text()
    with Client().sandbox(name, create=False).connect_ssh(key, user=user) as tunnel:
        Thread(target=_send_stdin, args=(tunnel,), daemon=True).start()
        for data in tunnel:
            write(STDOUT, data)


def _send_stdin(tunnel: Tunnel) -> None:
    with suppress(SandboxdError, RuntimeError):  # the reading side reports a failure, and closes the tunnel
        for data in read_stdin():
            tunnel.write(data)
        tunnel.write_eof()


def _options() -> dict[str, str]:
    """Return ssh's options for reaching sandboxes.

    The command names the daemon and the program in full, since editors run ssh without a shell's variables.
    """
    variables = [f"SANDBOXD_URL={find_url()}", f"SANDBOXD_DATA_DIR={data_dir().absolute()}"]
    command = shlex.join(["env", *variables, sys.executable, "-P", "-m", "sandboxd", "ssh-proxy", "--"])
    return {
        "ProxyCommand": command.replace("%", "%%") + " '%r' '%n'",
        "IdentityFile": _quote(str(_ensure_key()).replace("%", "%%")),
        "IdentitiesOnly": "yes",
        # Each connection has a new host key. The connection to the daemon is what authenticates the sandbox.
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": "/dev/null",
        "LogLevel": "ERROR",
        "ForwardAgent": "no",
    }


def _ensure_key() -> Path:
    """Return the path of the private key for sandboxes, creating it at the first use."""
    key = data_dir().absolute() / "ssh" / "id_ed25519"
    if not key.exists():
        data_dir().mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=data_dir()) as draft:
            keygen = [_find_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "sandboxd", "-f"]
            subprocess.run([*keygen, f"{draft}/{key.name}"], stdin=subprocess.DEVNULL, check=True)
            try:
                os.rename(draft, key.parent)
            except OSError:
                if not key.exists():  # otherwise another process was first
                    raise
    return key


def _find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise UnavailableError("no_ssh", f"This machine has no `{name}`. Install OpenSSH's client.")


def _quote(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
