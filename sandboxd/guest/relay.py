"""The relay: a process that the runtime's exec starts to give the guest a new link.

It passes its stdin and stdout to the guest over a Unix socket, and then only waits.
"""

import _socket  # importing `socket` would slow down every new link
import sys
import time

from .protocol.layout import SOCKET


def main() -> None:
    connection = _socket.socket(_socket.AF_UNIX)
    deadline = time.monotonic() + 30
    while connection.connect_ex(SOCKET):  # the guest may still be starting
        if time.monotonic() > deadline:
            sys.exit("the guest is not listening")
        time.sleep(0.002)
    stdio = b"".join(fd.to_bytes(4, sys.byteorder) for fd in (0, 1))
    connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, stdio)])
    connection.recv(1)  # stay alive, since the runtime ends the stream when this process exits
