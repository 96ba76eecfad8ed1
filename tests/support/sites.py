"""The internet, on loopback: files, an echo, and git that asks for a password, with and without TLS.

Names under `.test` lead here through the daemon's settings, so that no test asks DNS. So do two
addresses in 192.0.2.0/24.
"""

import base64
import hashlib
import json
import os
import ssl
import subprocess
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from .daemon import free_port

ONLY_SITES = {"mode": "allowlist", "allow": ["*.test"]}  # so that no tool can call home
GIT_PASSWORD = "hunter2-0f9c41"
GIT_LOGIN = "Basic " + base64.b64encode(f"git:{GIT_PASSWORD}".encode()).decode()
GIT = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "init.defaultBranch=main"]
BLOCK = os.urandom(1 << 20)


class Sites:
    def __init__(self, folder):
        self.root = folder / "www"
        self.root.mkdir()
        self.requests = []
        self.release = threading.Event()
        self.plain, self.tls, self.unlisted, self.stranger = (self._serve() for _ in range(4))
        authority = _certify(self.tls, folder / "known", "site.test", "other.test", "git.test")
        _certify(self.stranger, folder / "unknown", "stranger.test")
        ports = {f"{name}.test": self.tls.server_port for name in ("site", "other", "git")}
        ports |= {"plain.test": self.plain.server_port, "stranger.test": self.stranger.server_port}
        ports["closed.test"] = free_port()
        listed = ",".join(f"127.0.0.1:{port}" for port in set(ports.values()))
        ports["unlisted.test"] = ports["192.0.2.2"] = self.unlisted.server_port
        ports["192.0.2.1"] = self.plain.server_port
        self.settings = {
            "egress_hosts": ",".join(f"{name}=127.0.0.1:{port}" for name, port in ports.items()),
            "egress_allow_private": listed,
            "egress_ca_file": authority,
        }

    def publish(self, path, data):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(data if isinstance(data, bytes) else data.encode())

    def repository(self, path, *commits):
        """Each commit is a dict of files, and gets the tag vN. Under `private/` it needs GIT_LOGIN."""
        work = self.root / f"{path}.work"
        work.mkdir(parents=True)
        git = partial(self.git, f"{path}.work")
        git("init", "-q")
        for number, files in enumerate(commits, 1):
            for name, text in files.items():
                (work / name).write_text(text)
            git("add", ".")
            git("commit", "-qm", f"Commit {number}")
            git("tag", f"v{number}")
        git("clone", "-q", "--bare", "-c", "http.receivepack=true", ".", self.root / path)
        return f"https://git.test/{path}"

    def git(self, path, *words):
        return subprocess.check_output([*GIT, *words], cwd=self.root / path, text=True).strip()

    def __enter__(self):
        for server in self._servers():
            threading.Thread(target=server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        for server in self._servers():
            server.shutdown()
            server.server_close()

    def _servers(self):
        return self.plain, self.tls, self.unlisted, self.stranger

    def _serve(self):
        server = _Server(("127.0.0.1", 0), partial(_Handler, directory=self.root))
        server.sites = self
        return server


def _certify(server, stem, *names):
    """Returns the file of its authority."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    authority = [*new, "-subj", f"/CN={stem.name}", "-addext", "keyUsage=keyCertSign"]
    leaf = [*new, "-subj", "/CN=site", "-CA", f"{stem}-ca.pem", "-CAkey", f"{stem}-ca.key"]
    leaf += ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName=DNS:{',DNS:'.join(names)}"]
    for command, path in ((authority, f"{stem}-ca"), (leaf, stem)):
        subprocess.run(
            [*command, "-keyout", f"{path}.key", "-out", f"{path}.pem"], check=True, capture_output=True
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{stem}.pem", f"{stem}.key")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return f"{stem}-ca.pem"


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    connections = 0

    def process_request(self, *arguments):
        self.connections += 1
        super().process_request(*arguments)


class _Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.server.sites.requests.append((self.path, self.headers))
        kind, _, rest = self.path[1:].partition("/")
        if ".git/" in self.path:
            return self._git()
        if kind == "echo":
            digest = hashlib.sha256()
            for part in self._body():
                digest.update(part)
            self.close_connection = rest == "and-hang-up"
            return self._answer(200, json.dumps({"path": self.path, "sha256": digest.hexdigest()}).encode())
        if kind == "megabytes":
            self._answer(200, b"", int(rest) << 20)
            return self.wfile.writelines(BLOCK for _ in range(int(rest)))
        if kind == "never":
            return self.server.sites.release.wait()
        return super().do_GET()

    do_POST = do_PUT = do_TRACE = do_GET

    def _body(self):
        if self.headers["transfer-encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        for left in range(int(self.headers["content-length"] or 0), 0, -len(BLOCK)):
            yield self.rfile.read(min(left, len(BLOCK)))

    def _answer(self, status, body, length=None, headers=()):
        self.send_response(status)
        for header in (*headers, ("content-length", length or len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def _git(self):
        body, (path, _, query) = b"".join(self._body()), self.path.partition("?")
        if path.startswith("/private/") and self.headers["authorization"] != GIT_LOGIN:
            return self._answer(401, b"", headers=[("www-authenticate", "Basic")])
        env = {"GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1", "PATH": os.environ["PATH"]}
        env |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"CONTENT_TYPE": self.headers["content-type"] or "", "CONTENT_LENGTH": str(len(body))}
        env["GIT_PROTOCOL"] = self.headers["git-protocol"] or ""
        said = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, body = said.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._answer(int(headers.pop("Status", "200")[:3]), body, headers=headers.items())

    def log_message(self, *_):
        pass
