"""`build-images`."""

import logging
from typing import Annotated, Any

import typer

from ..errors import UnavailableError
from .streams import show


def build_images(
    registry: Annotated[
        str | None, typer.Option(help="Push them there, such as registry.example.com/team.")
    ] = None,
) -> None:
    """Build the default image and the guest's with Docker, for a cluster, and print their names."""
    import asyncio

    from ..runtimes.docker.engine import Engine
    from ..runtimes.docker.guest_image import GUEST_IMAGE, ensure_guest_image
    from ..runtimes.docker.images import default_name
    from .serving import configure

    def build(api: Any) -> None:
        ensure_guest_image(api, base := configure({}).base_image)
        for name in (default_name(base), GUEST_IMAGE):
            if registry:
                api.tag(name, name := f"{registry.rstrip('/')}/{name}")
                for event in api.push(name, stream=True, decode=True):
                    if "error" in event:
                        raise UnavailableError("image_unavailable", f"Cannot push {name}: {event['error']}")
            show(name)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("sandboxd").setLevel("INFO")
    asyncio.run(Engine()(build, slow=True))
