"""A server for previews to reach, run in the sandbox: python3 app.py ADDRESS PORT"""

import base64
import gzip
import hashlib
import json
import os
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/gzip":
            cookies = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
            self.answer(200, gzip.compress(b"packed", mtime=0), ("Content-Encoding", "gzip"), *cookies)
        elif self.path == "/redirect":
            self.answer(302, b"moved", ("Location", "/elsewhere?x=%2F"))
        elif self.path == "/home":
            self.answer(302, b"", ("Location", f"{self.headers['Lead-To']}/lab?a=1"))
        elif self.path == "/api":
            cors = [("Access-Control-Allow-Origin", self.headers["Origin"])]
            self.answer(
                200, self.describe(self.body().decode()), *cors, ("Access-Control-Allow-Credentials", "true")
            )
        elif self.path == "/events":
            self.start(200, ("Content-Type", "text/event-stream"), ("Connection", "close"))
            self.wfile.write(b"data: first\n\n")
            while not os.path.exists("/tmp/second"):
                time.sleep(0.02)
            self.wfile.write(b"data: second\n\n")
        elif self.path == "/cut":
            self.start(200, ("Transfer-Encoding", "chunked"), ("Connection", "close"))
            self.wfile.write(b"4\r\nhalf\r\n")
        elif self.path == "/nonsense":
            self.wfile.write(b"nonsense\r\n\r\n")
        elif self.path == "/unchanged":
            self.start(304, ("Content-Length", 5))
        elif self.path == "/control":
            self.answer(200, b"", ("X-Odd", "a\x01b"))
        elif self.path == "/status":
            self.answer(999, b"")
        elif self.headers["Upgrade"]:
            self.echo_frames()
        else:
            self.answer(200, self.describe(hashlib.sha256(self.body()).hexdigest()))

    do_POST = do_PUT = do_HEAD = do_GET

    def describe(self, body=None):
        return json.dumps({"path": self.path, "headers": dict(self.headers), "body": body}).encode()

    def body(self):
        parts = [self.rfile.read(int(self.headers["Content-Length"] or 0))]
        while self.headers["Transfer-Encoding"] and (
            part := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            parts.append(part)
        return b"".join(parts)

    def start(self, status, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def answer(self, status, body, *headers):
        self.start(status, ("Content-Length", len(body)), *headers)
        self.wfile.write(body * (self.command != "HEAD"))

    def echo_frames(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = ("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.start(
            101,
            ("Upgrade", "websocket"),
            ("Connection", "Upgrade"),
            ("Sec-WebSocket-Protocol", "chat"),
            accept,
        )
        self.close_connection, kind, data = True, 0x81, self.describe()
        while True:
            if data == b"leave":
                kind, data = 0x88, (4001).to_bytes(2, "big") + b"asked to"
            size = bytes([len(data)]) if len(data) < 126 else b"\x7e" + len(data).to_bytes(2, "big")
            self.wfile.write(bytes([kind]) + size + data)
            if kind == 0x88:
                return
            kind, size = self.rfile.read(2)
            size = int.from_bytes(self.rfile.read(2), "big") if size == 254 else size - 128
            mask = self.rfile.read(4)
            data = bytes(byte ^ mask[n % 4] for n, byte in enumerate(self.rfile.read(size)))


ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
