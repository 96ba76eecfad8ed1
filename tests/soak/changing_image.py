"""An image that the soak removes and rebuilds under its sandboxes."""

import secrets
import socket
from contextlib import suppress

import docker

from tests.support import images


class ChangingImage:
    """It removes only what it has built. Its registry is a closed local port, so a pull goes nowhere."""

    def __init__(self):
        self._registry = socket.socket()
        self._registry.bind(("127.0.0.1", 0))
        self.tag = f"127.0.0.1:{self._registry.getsockname()[1]}/sandboxd-soak:{secrets.token_hex(4)}"
        self._built = []
        self.rebuild()

    def rebuild(self):
        recipe = f"FROM {images.busybox()}\nCOPY version /version"
        images.build(recipe, {"version": secrets.token_hex(8).encode()}, tag=self.tag)
        self._built.append(images.engine().images.get(self.tag).id)

    def remove(self):
        """Every version. Docker keeps one that a running container has, and only takes its name away."""
        for reference in (self.tag, *self._built):
            with suppress(docker.errors.APIError):
                images.engine().images.remove(reference, force=True, noprune=True)

    def close(self):
        self.remove()
        self._registry.close()
