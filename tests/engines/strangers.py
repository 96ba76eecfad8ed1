"""What a user has on an engine before sandboxd arrives. All of it must be there afterwards."""

import io
import secrets
import tarfile
from contextlib import contextmanager


@contextmanager
def strangers(client):
    """Plants a stopped container, an unused image and an unused volume. Fails if any is gone at the end."""
    name = f"stranger-{secrets.token_hex(4)}"
    for tag in ("used", "unused"):
        client.api.import_image_from_data(_archive(f"{name}-{tag}"), name, tag)
    container = client.containers.create(f"{name}:used", ["true"], name=name)
    volume = client.volumes.create(name)
    yield
    client.containers.get(container.id).remove()  # each call raises NotFound if its object is gone
    client.volumes.get(volume.name).remove()
    for tag in ("used", "unused"):
        client.images.remove(f"{name}:{tag}")


def _archive(name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()
