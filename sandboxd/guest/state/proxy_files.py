"""What makes programs use the proxy and trust its certificates: variables, and the files that they name."""

import os
from contextlib import suppress

from ..protocol.layout import LOCAL, SUDOERS
from ..protocol.proxy_env import APT_CONFIG, BUNDLE, SUDO_RULE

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
        """Before each command, since the one before may have installed sudo or a certificate."""
        with suppress(OSError):
            if self.in_use and not os.path.exists(SUDOERS):
                folder = os.stat(os.path.dirname(SUDOERS))
                _replace(SUDOERS, f"{SUDO_RULE}\n".encode(), 0o440)
                # No snapshot holds the file, so none should see that it came.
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
                _replace(BUNDLE, file.read(16 << 20) + b"\n" + self.certificates.encode(), 0o644)
            _replace(APT_CONFIG, f'Acquire::https::CaInfo "{BUNDLE}";\n'.encode(), 0o644)
            self._bundle_version = version


def _replace(path: str, data: bytes, mode: int) -> None:
    with open(f"{path}.new", "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(data)
    os.replace(f"{path}.new", path)
