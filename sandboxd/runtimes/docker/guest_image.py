"""Builds an image of the guest and its Python, for runtimes whose containers cannot share one volume."""

import hashlib
import tempfile

import docker

from ...guest.protocol.layout import HOME
from . import guest_volume, images

_CONTENT = hashlib.sha256(b"\0".join([images.DEFAULT_IMAGE.encode(), *guest_volume.SOURCES.values()]))
GUEST_IMAGE = f"sandboxd-guest:{_CONTENT.hexdigest()[:12]}"


def ensure_guest_image(api: docker.APIClient, base: str) -> None:
    """Build the guest's image, and the default image that it comes from, unless they exist."""
    default = images.ensure_default(api, base)
    if images.find(api, GUEST_IMAGE):
        return
    installer = guest_volume.installed(api, default.id, {}, [])
    with installer as container, tempfile.NamedTemporaryFile() as archive:
        archive.writelines(api.get_archive(container, HOME)[0])
        archive.flush()
        api.import_image_from_file(archive.name, *GUEST_IMAGE.split(":"))
