"""The Python client. Each call is described once, and runs blocking or awaited by the object it is on."""

from .callers import calling_as
from .clients import AsyncClient, Client, IgnoredSettingsWarning
from .discovery import data_dir
from .sandbox import AsyncSandbox, Sandbox
from .snapshot import AsyncSnapshot, Snapshot

__all__ = [
    "AsyncClient",
    "AsyncSandbox",
    "AsyncSnapshot",
    "Client",
    "IgnoredSettingsWarning",
    "Sandbox",
    "Snapshot",
    "calling_as",
    "data_dir",
]
