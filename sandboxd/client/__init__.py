"""The Python client, in a blocking and an asyncio version.

Each API method is written once, mostly in `resources/`, and only describes its request. A decorator from
`methods.py` runs that description, blocking or awaited, through `transport.py`.
"""

from .callers import calling_as as calling_as
from .clients import AsyncClient as AsyncClient
from .clients import Client as Client
from .clients import IgnoredSettingsWarning as IgnoredSettingsWarning
from .clients import SandboxNoticeWarning as SandboxNoticeWarning
from .discovery import data_dir as data_dir
from .sandbox import AsyncSandbox as AsyncSandbox
from .sandbox import Sandbox as Sandbox
from .snapshot import AsyncSnapshot as AsyncSnapshot
from .snapshot import Snapshot as Snapshot
from .terminal import AsyncTerminal as AsyncTerminal
from .terminal import Terminal as Terminal
from .tunnel import AsyncTunnel as AsyncTunnel
from .tunnel import Tunnel as Tunnel
