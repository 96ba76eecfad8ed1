"""The Python client. Each call is described once, and runs blocking or awaited by the object it is on."""

from .callers import calling_as
from .clients import AsyncClient, Client, IgnoredSettingsWarning
from .discovery import data_dir
from .sandbox import AsyncSandbox, Sandbox
from .snapshot import AsyncSnapshot, Snapshot
from .terminal import AsyncTerminal, Terminal

__all__ = [
    "AsyncClient",
    "AsyncSandbox",
    "AsyncSnapshot",
    "AsyncTerminal",
    "Client",
    "IgnoredSettingsWarning",
    "Sandbox",
    "Snapshot",
    "Terminal",
    "calling_as",
    "data_dir",
]
