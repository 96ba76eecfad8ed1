"""The handles on one sandbox. Most of their methods come from `resources/`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Unpack

from .. import models
from ..names import check_name
from . import folders
from .folders import LocalPath, OnBytes
from .methods import AsyncRunner, SyncRunner
from .resources.code import CodeMethods
from .resources.commands import CommandMethods
from .resources.files import FileMethods
from .resources.lifecycle import LifecycleMethods
from .resources.network import NetworkMethods
from .resources.programs import ProgramMethods
from .terminal import AsyncTerminal, Terminal
from .transport import AsyncTransport, Transport
from .tunnel import AsyncTunnel, Tunnel


class _SandboxMethods(
    LifecycleMethods, CommandMethods, CodeMethods, FileMethods, NetworkMethods, ProgramMethods
):
    """The methods that Sandbox and AsyncSandbox share."""

    def __init__(self, name: str, created: bool) -> None:
        self.name = check_name(name)
        self.created = created
        """Whether the call that returned this handle created the sandbox."""
        self._path = f"/sandboxes/{name}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class Sandbox(_SandboxMethods, SyncRunner):
    """A handle on one sandbox, from `Client.sandbox`.

    It holds only the name, so it stays valid across stops and restarts.
    """

    def __init__(self, transport: Transport, name: str, created: bool = False) -> None:
        super().__init__(name, created)
        self._transport = transport

    def fork(
        self, name: str, *, inherit_secrets: bool = False, **changes: Unpack[models.ChangeArguments]
    ) -> Sandbox:
        """Create a sandbox from this one's current files and settings. It starts at its first use."""
        self._call(self._fork(name, inherit_secrets, changes))
        return Sandbox(self._transport, name, created=True)

    def attach(self, id: str, *, offset: int = 0) -> Terminal:
        """Connect to a terminal that `open_terminal` started. Its output is read from byte `offset` on."""
        return Terminal(self._transport, self._terminal_path(id), offset).connect()

    def connect(self, port: int) -> Tunnel:
        """Open a TCP connection to a port in the sandbox. This wakes the sandbox, and keeps it awake."""
        return Tunnel(self._transport, *self._port_route(port))

    def connect_ssh(self, key: str, *, user: str | None = None) -> Tunnel:
        """Open a connection for an SSH client, to a new sshd that lets `user` in with this public key."""
        return Tunnel(self._transport, *self._ssh_route(key, user))

    def upload_folder(
        self, local: LocalPath, path: str, *, user: str | None = None, on_progress: OnBytes = None
    ) -> None:
        """Copy a local directory's content into a directory in the sandbox, which is created if missing."""
        self.write_archive(path, folders.pack(local, on_progress), user=user)

    def download_folder(
        self, path: str, local: LocalPath, *, user: str | None = None, on_progress: OnBytes = None
    ) -> None:
        """Copy the content of a directory in the sandbox into a local directory.

        Whatever the sandbox sends, nothing is written outside `local`.
        """
        with closing(self.stream_archive(path, user=user)) as parts:
            folders.unpack(parts, path, local, on_progress)


class AsyncSandbox(_SandboxMethods, AsyncRunner):
    """A handle on one sandbox, from `AsyncClient.sandbox`, with the same methods as Sandbox."""

    def __init__(self, transport: AsyncTransport, name: str, created: bool = False) -> None:
        super().__init__(name, created)
        self._transport = transport

    async def fork(
        self, name: str, *, inherit_secrets: bool = False, **changes: Unpack[models.ChangeArguments]
    ) -> AsyncSandbox:
        """Create a sandbox from this one's current files and settings. It starts at its first use."""
        await self._call(self._fork(name, inherit_secrets, changes))
        return AsyncSandbox(self._transport, name, created=True)

    async def attach(self, id: str, *, offset: int = 0) -> AsyncTerminal:
        """Connect to a terminal that `open_terminal` started. Its output is read from byte `offset` on."""
        return await AsyncTerminal(self._transport, self._terminal_path(id), offset).connect()

    async def connect(self, port: int) -> AsyncTunnel:
        """Open a TCP connection to a port in the sandbox. This wakes the sandbox, and keeps it awake."""
        return await AsyncTunnel(self._transport, *self._port_route(port)).connect()

    async def connect_ssh(self, key: str, *, user: str | None = None) -> AsyncTunnel:
        """Open a connection for an SSH client, to a new sshd that lets `user` in with this public key."""
        return await AsyncTunnel(self._transport, *self._ssh_route(key, user)).connect()

    async def upload_folder(
        self, local: LocalPath, path: str, *, user: str | None = None, on_progress: OnBytes = None
    ) -> None:
        """Copy a local directory's content into a directory in the sandbox, which is created if missing.

        The copy runs in a thread, which also calls `on_progress`.
        """
        await self._in_thread(lambda box: box.upload_folder(local, path, user=user, on_progress=on_progress))

    async def download_folder(
        self, path: str, local: LocalPath, *, user: str | None = None, on_progress: OnBytes = None
    ) -> None:
        """Copy the content of a directory in the sandbox into a local directory.

        Whatever the sandbox sends, nothing is written outside `local`. The copy runs in a thread, which also
        calls `on_progress`.
        """
        await self._in_thread(
            lambda box: box.download_folder(path, local, user=user, on_progress=on_progress)
        )

    async def _in_thread(self, work: Callable[[Sandbox], None]) -> None:
        """Run `work` in a thread, with a blocking handle on this sandbox."""
        import asyncio

        transport = Transport(self._transport.url, self._transport.token, self._transport.retries)
        with closing(transport.http):  # closing it also stops the thread's work if we are cancelled
            await asyncio.to_thread(work, Sandbox(transport, self.name))
