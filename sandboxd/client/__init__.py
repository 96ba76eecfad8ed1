"""The Python client, in a blocking and an asyncio version.

Each API method is written once, mostly in `resources/`, and only describes its request. A decorator from
`methods.py` runs that description, blocking or awaited, through `transport.py`.
"""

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
