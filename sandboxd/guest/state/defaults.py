"""What every command starts with: the default user, directory and environment, and the proxy's files."""

import os
from contextlib import suppress

from ..protocol.layout import SUDOERS
from ..protocol.proxy_env import SUDO_RULE
from ..system.files import keeping_mtime, write_atomically
from ..system.users import User, find_user
from .trust import Trust

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Defaults:
    def __init__(self) -> None:
        self.session: str | None = None
        self.user, self.cwd = "", "/"
        self.env: dict[str, str] = {}
        self.is_proxied = False
        self.trust = Trust()

    def refresh_files(self) -> None:
        """Write the sudo rule that keeps our variables, and add our certificate authorities.

        This runs before each command, since the previous command may have installed sudo or a certificate.
        """
        if self.is_proxied and not os.path.exists(SUDOERS):
            with suppress(OSError), keeping_mtime(os.path.dirname(SUDOERS)):
                write_atomically(SUDOERS, f"{SUDO_RULE}\n".encode(), mode=0o440)
        self.trust.refresh()

    def find_user(self, spec: str | None) -> User:
        return find_user(spec or self.user)

    def environment(self, user: User) -> dict[str, str]:
        identity = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
        return {"PATH": PATH, "HOSTNAME": os.uname().nodename, **identity, **self.env}

    def directory(self) -> str:
        """Return the default working directory, creating it if it is missing, as Docker does."""
        if not os.path.isdir(self.cwd):
            try:
                os.makedirs(self.cwd)
            except OSError:
                return "/"
            owner = find_user(self.user)
            os.chown(self.cwd, owner.uid, owner.gid)
        return self.cwd
