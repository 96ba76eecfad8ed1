"""The user, directory and environment that a call starts from."""

import os
from dataclasses import dataclass, field

from ..system.users import User, find_user
from .proxy_files import ProxyFiles

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass
class Defaults:
    session: str | None = None
    user: str = ""
    cwd: str = "/"
    env: dict[str, str] = field(default_factory=dict)
    proxy_files: ProxyFiles = field(default_factory=ProxyFiles)

    def find_user(self, spec: str | None) -> User:
        return find_user(spec or self.user)

    def environment(self, user: User) -> dict[str, str]:
        identity = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
        return {"PATH": PATH, "HOSTNAME": os.uname().nodename, **identity, **self.env}

    def directory(self) -> str:
        """Made when missing, as Docker does for an image's working directory."""
        if not os.path.isdir(self.cwd):
            try:
                os.makedirs(self.cwd)
            except OSError:
                return "/"
            owner = find_user(self.user)
            os.chown(self.cwd, owner.uid, owner.gid)
        return self.cwd
