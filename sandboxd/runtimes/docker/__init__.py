"""The runtime for Docker, and for engines that have its API, such as Podman."""

from .runtime import DockerRuntime as DockerRuntime
