from .runtime import DockerRuntime

__all__ = ["DockerRuntime"]
