"""Started by the runtime's exec: hands its stdio to the guest, where it becomes a link."""

# `socket` would add its imports to the time of every connection.
import _socket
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
    connection.recv(1)  # the runtime ends the stream when we exit
