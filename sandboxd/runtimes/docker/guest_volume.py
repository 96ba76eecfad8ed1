"""Makes the volume that brings the guest, with a Python of its own, into a container of any image."""

import hashlib
import io
import secrets
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import docker
from docker.types import Mount

from ... import guest
from ...errors import UnavailableError
from ...guest.protocol.layout import PROGRAM
from .. import INSTALLATION
from .engine import SCRATCH

_PACKAGE = Path(guest.__file__).parent
_FILES = sorted(_PACKAGE.rglob("*.py"))
SOURCES = {path.relative_to(_PACKAGE).as_posix(): path.read_bytes() for path in _FILES}


def volume_name(installation: str, image_id: str) -> str:
    """Return a name that changes with the guest's source, and with the image that supplies its Python."""
    content = hashlib.sha256(b"\0".join([image_id.encode(), *SOURCES.values()])).hexdigest()
    return f"sandboxd-guest-{installation}-{content[:12]}"


def mount(name: str, *, read_only: bool = True) -> Mount:
    return Mount(PROGRAM, name, read_only=read_only, no_copy=True)


def fill(api: docker.APIClient, name: str, installation: str, image_id: str, daemon_tag: str) -> None:
    """Create the volume and install the guest in it. This also completes an interrupted attempt."""
    api.create_volume(name, labels={INSTALLATION: installation})
    labels = {INSTALLATION: installation, SCRATCH: "1"}
    container = f"sandboxd-guest-{daemon_tag}{secrets.token_hex(8)}"
    with installed(api, image_id, labels, [mount(name, read_only=False)], container):
        pass


@contextmanager
def installed(
    api: docker.APIClient, image_id: str, labels: dict[str, str], mounts: list[Mount], name: str | None = None
) -> Iterator[str]:
    """Run the guest's installer in a temporary container, and yield the container's id after it exits."""
    container = api.create_container(
        image_id,
        ["python3", "-c", "from guest.tools.install import main; main()"],
        name=name,
        user="0:0",
        working_dir="/tmp",
        labels=labels,
        host_config=api.create_host_config(mounts=mounts, network_mode="none"),
    )["Id"]
    try:
        api.put_archive(container, "/tmp", _archive())
        api.start(container)
        if api.wait(container)["StatusCode"]:
            output = api.logs(container).decode(errors="replace")[-1000:]
            raise UnavailableError("image_unavailable", f"The guest could not be installed: {output}")
        yield container
    finally:
        api.remove_container(container, force=True)


def _archive() -> bytes:
    """Return the guest's source as a tar archive."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, source in SOURCES.items():
            member = tarfile.TarInfo(f"guest/{name}")
            member.size = len(source)
            archive.addfile(member, io.BytesIO(source))
    return buffer.getvalue()
