"""A guest in the test's own process, which answers each call as its script says."""

import json
import socket
import threading
from collections import Counter
from contextlib import suppress

from sandboxd.guest.protocol.wire import CREDIT, DATA, END, HEADER, OPEN, PROTOCOL


def frame(kind, number, payload=b""):
    return HEADER.pack(kind, number, len(payload)) + payload


class Call:
    def __init__(self, connection, incoming, number):
        self.write, self.number, self._incoming = connection.sendall, number, incoming

    def send(self, message):
        self.write(frame(DATA, self.number, message))

    def end(self, result):
        self.write(frame(END, self.number, json.dumps(result).encode()))

    def wait_for_credit(self):
        while next(self._incoming)[:2] != (CREDIT, self.number):
            pass


def answer(result, *messages):
    def handler(call):
        for message in messages:
            call.send(message)
        call.end(result)

    return handler


def silence(call):
    pass


class ScriptedGuest:
    """`script` maps operations to handlers. Other operations get the least that keeps a session alive."""

    def __init__(self, daemon, name, timeouts=None, **settings):
        self.script, self.call_counts = {}, Counter()
        self._session, self._connections = None, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        _in_thread(self._accept)
        self.box = daemon.client.sandbox(name, wake=False, **{"snapshot_interval": None, **settings})
        note = [self._listener.getsockname()[1], timeouts or {}]
        (daemon.log_file.parent / self.box.info().id).write_text(json.dumps(note))
        daemon.client.sandbox(name)

    def hang_up(self):
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self.hang_up()

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections.append(connection)
            _in_thread(self._serve, connection)

    def _serve(self, connection):
        with connection, connection.makefile("rb") as stream:
            for kind, number, payload in (incoming := _frames(stream)):
                if kind == OPEN:
                    request = json.loads(payload)
                    self.call_counts[request["op"]] += 1
                    (self.script.get(request["op"]) or self._default_handler(request))(
                        Call(connection, incoming, number)
                    )

    def _default_handler(self, request):
        self._session = request.get("session", self._session)
        usage = {"unused_for": 0, "cpu_seconds": 0, "peak_memory_bytes": 0}
        return {
            "status": answer({"protocol": PROTOCOL, "session": self._session, "sealed": False, **usage}),
            "seal": answer({"sealed": True}),
            "announce": silence,
        }.get(request["op"], answer({}))


def _frames(stream):
    while len(head := stream.read(HEADER.size)) == HEADER.size:
        kind, number, length = HEADER.unpack(head)
        yield kind, number, stream.read(length)


def _in_thread(work, *arguments):
    def until_hung_up():
        with suppress(OSError, StopIteration):
            work(*arguments)

    threading.Thread(target=until_hung_up, daemon=True).start()
