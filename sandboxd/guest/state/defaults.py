"""What every command starts with: the default user, directory and environment, and the proxy's files."""

import os
from contextlib import suppress

from ..protocol.layout import LOCAL, SUDOERS
from ..protocol.proxy_env import APT_CONFIG, BUNDLE, SUDO_RULE
from ..system.files import write_atomically
from ..system.users import User, find_user

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class ProxyFiles:
    def __init__(self) -> None:
        self.in_use = False
        self.certificates = ""
        self._bundle_version: object = None

    def refresh(self) -> None:
        """Write the sudo rule and the certificate bundle that let programs use the egress proxy.

        This runs before each command, since the previous command may have installed sudo or a certificate.
        """
        with suppress(OSError):
            if self.in_use and not os.path.exists(SUDOERS):
                folder = os.stat(os.path.dirname(SUDOERS))
                write_atomically(SUDOERS, f"{SUDO_RULE}\n".encode(), mode=0o440)
                # Snapshots leave the file out, so they should not see its folder change either.
                os.utime(os.path.dirname(SUDOERS), ns=(folder.st_atime_ns, folder.st_mtime_ns))
        with suppress(OSError):
            if self.certificates:
                self._write_bundle()

    def _write_bundle(self) -> None:
        system = next(filter(os.path.isfile, SYSTEM_BUNDLES), os.devnull)
        version = (self.certificates, system, os.stat(system).st_ctime_ns)
        if version != self._bundle_version or not os.path.exists(BUNDLE):
            os.makedirs(LOCAL, exist_ok=True)
            with open(system, "rb") as file:
                trusted = file.read(16 << 20)
            write_atomically(BUNDLE, trusted + b"\n" + self.certificates.encode(), mode=0o644)
            write_atomically(APT_CONFIG, f'Acquire::https::CaInfo "{BUNDLE}";\n'.encode(), mode=0o644)
            self._bundle_version = version


class Defaults:
    def __init__(self) -> None:
        self.session: str | None = None
        self.user, self.cwd = "", "/"
        self.env: dict[str, str] = {}
        self.proxy_files = ProxyFiles()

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
