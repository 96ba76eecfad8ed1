"""A proxy in front of a real service, for injecting faults."""

import os
import socket
import threading
from contextlib import suppress

from docker.context import ContextAPI

from .daemon import free_port


class Proxy:
    """`inspect` sees all that clients send. If it returns true, that connection is cut."""

    def __init__(self, family, address):
        self.inspect = lambda data: False
        self.port = free_port()
        self.target = family, address
        self._sockets = set()
        self._marker = self._asked = None
        self.replies_lost = 0
        self.up()

    def lose_reply(self, marker, then=lambda: None):
        """Deliver the next request with `marker`. At its reply, call `then` and cut the connection."""
        self._marker, self._then = marker, then

    def up(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets.add(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def down(self):
        self._close(*self._sockets)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server = socket.socket(self.target[0])
                server.connect(self.target[1])
                self._sockets |= {client, server}
                for args in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._copy, args=args, daemon=True).start()

    def _copy(self, source, target, inspected):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not (inspected and self.inspect(data)):
                if inspected and self._marker and self._marker in data:
                    self._marker, self._asked = None, target
                elif source is self._asked:
                    self._asked = None
                    self.replies_lost += 1
                    self._then()
                    break
                target.sendall(data)
        self._close(source, target)

    def _close(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()


def engine_socket():
    url = os.environ.get("DOCKER_HOST") or ContextAPI.kwargs_from_context().get("base_url")
    return (url or "unix:///var/run/docker.sock").partition("://")[2]


def engine_proxy():
    proxy = Proxy(socket.AF_UNIX, engine_socket())
    proxy.env = {"DOCKER_HOST": f"tcp://127.0.0.1:{proxy.port}"}
    return proxy
