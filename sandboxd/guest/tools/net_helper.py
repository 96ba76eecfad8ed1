"""The network helper: a container with NET_ADMIN that adds the redirect rules for sandboxes, which lack it.

The shared helper has no network of its own. A guest passes it a netlink socket, and it sends fixed rules on
that socket. It reads nothing else from a sandbox. With the argument `once`, the helper is in one sandbox's
network, and adds the rules there.
"""

import os
import socket
import sys
from contextlib import suppress

from ..protocol.layout import HELPER_SOCKET
from ..system import redirect


def main() -> None:
    if sys.argv[1:] != ["once"]:
        serve()
    try:
        redirect.add_rules()
    except OSError as error:
        sys.exit(f"The kernel refused the nftables rules: {error.strerror}.")


def serve() -> None:
    with suppress(FileNotFoundError):
        os.unlink(HELPER_SOCKET)
    os.umask(0o177)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    listener.bind(HELPER_SOCKET)
    while True:
        for fd in socket.recv_fds(listener, 1, 1)[1]:
            try:
                connection = socket.socket(fileno=fd)
            except OSError:  # it is not a socket
                os.close(fd)
                continue
            with connection, suppress(OSError):
                redirect.send_rules(connection)
