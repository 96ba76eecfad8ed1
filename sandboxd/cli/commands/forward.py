"""`forward`: makes a port in a sandbox reachable at a port of this machine."""

import re
import socket
import struct
from contextlib import suppress
from threading import Thread
from typing import Annotated

import typer

from ...client import Client, Sandbox, Tunnel
from ...errors import ConflictError, SandboxdError
from ..options import Name
from ..output.stdio import print_line, print_message

BLOCK = 256 << 10
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def forward(
    name: Name,
    ports: Annotated[
        str,
        typer.Argument(
            metavar="[LOCAL:]PORT",
            help="A port in the sandbox. LOCAL is by default the same; 0 picks a free one.",
        ),
    ],
) -> None:
    """Forward a port on 127.0.0.1 to a port in the sandbox, until interrupted."""
    local, remote = _parse_ports(ports)
    box = Client().sandbox(name, create=False)
    box.info()  # fail now if there is no such sandbox
    try:
        listener = socket.create_server(("127.0.0.1", local))
    except OSError as error:
        detail = f"Cannot listen on 127.0.0.1:{local}: {error.strerror}. Choose another, as in 0:{remote}."
        raise ConflictError("cannot_listen", detail) from error
    with listener:
        print_line(f"127.0.0.1:{listener.getsockname()[1]} leads to port {remote} of {name}.")
        while True:
            connection, _ = listener.accept()
            Thread(target=_serve, args=(connection, box, remote), daemon=True).start()


def _parse_ports(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text.strip()):
        local, remote = int(match[1] or match[2]), int(match[2])
        if local < 65536 and 0 < remote < 65536:
            return local, remote
    raise typer.BadParameter(f"{text!r} is not PORT or LOCAL:PORT, such as 5432 or 15432:5432.")


def _serve(connection: socket.socket, box: Sandbox, port: int) -> None:
    """Carry one connection. A failure resets it, so that the local program cannot take it for a clean end."""
    with connection:
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with box.connect(port) as tunnel:
                sender = Thread(target=_send, args=(connection, tunnel), daemon=True)
                sender.start()
                for data in tunnel:
                    connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                sender.join()
        except (SandboxdError, OSError) as error:
            if isinstance(error, SandboxdError) and connection.fileno() >= 0:
                print_message(str(error))
            with suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
                connection.shutdown(socket.SHUT_RD)  # wakes the sender, which would keep the socket open


def _send(connection: socket.socket, tunnel: Tunnel) -> None:
    try:
        while data := connection.recv(BLOCK):
            tunnel.write(data)
        tunnel.write_eof()
    except SandboxdError:
        pass  # the reader reports it, after the data that came before
    except OSError:
        connection.close()
        tunnel.close()
