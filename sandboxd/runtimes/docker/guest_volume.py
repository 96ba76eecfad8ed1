"""Makes the volume that brings the guest, with a Python of its own, into a container of any image."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import docker
from docker.types import Mount

from ... import guest
from ...errors import UnavailableError
from ...guest.protocol.layout import PROGRAM
from .. import INSTALLATION
from .engine import SCRATCH
from .images import tar_of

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
    with run_tool(api, image_id, ["install"], labels, name, mounts=mounts) as (container, failure):
        if failure:
            raise UnavailableError("image_unavailable", f"The guest could not be installed: {failure}")
        yield container


@contextmanager
def run_tool(
    api: docker.APIClient,
    image_id: str,
    words: list[str],
    labels: dict[str, str],
    name: str | None,
    **options: Any,
) -> Iterator[tuple[str, str | None]]:
    """Run one of `guest.tools` with the image's Python. Yield the exited container's id, and any failure."""
    container = api.create_container(
        image_id,
        ["python3", "-c", f"from guest.tools.{words[0]} import main; main()", *words[1:]],
        name=name,
        user="0:0",
        working_dir="/tmp",
        labels=labels,
        host_config=api.create_host_config(network_mode="none", **options),
    )["Id"]
    try:
        api.put_archive(container, "/tmp", tar_of({f"guest/{path}": text for path, text in SOURCES.items()}))
        api.start(container)
        code = api.wait(container)["StatusCode"]
        output = api.logs(container).decode(errors="replace").strip()[-1000:] if code else None
        yield container, (output or f"It exited with code {code}.") if code else None
    finally:
        api.remove_container(container, force=True)
