"""Asks the shared network helper to add the redirect rules to this container."""

import errno
import socket
import time
from contextlib import suppress

from ..protocol.layout import HELPER_SOCKET
from ..protocol.redirect import Outcome
from ..system import redirect

SILENT = (FileNotFoundError, ConnectionRefusedError, TimeoutError)


def ask_for_rules(wait: float) -> Outcome:
    """Have the rules added, unless they exist. The helper gets `wait` seconds to start listening."""
    if redirect.is_in_force():
        return "done"
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as helper:
            helper.settimeout(redirect.ANSWER_SECONDS)
            _connect(helper, time.monotonic() + wait)
            redirect.request_rules(lambda connection: _pass_socket(helper, connection))
    except SILENT:
        return "no_helper"
    except OSError as error:
        return "denied" if error.errno in (errno.EPERM, errno.EACCES) else "unsupported"
    return "done"


def _connect(helper: socket.socket, deadline: float) -> None:
    while time.monotonic() < deadline:
        with suppress(*SILENT):
            return helper.connect(HELPER_SOCKET)
        time.sleep(0.005)
    return helper.connect(HELPER_SOCKET)


def _pass_socket(helper: socket.socket, connection: socket.socket) -> None:
    socket.send_fds(helper, [b"."], [connection.fileno()])
