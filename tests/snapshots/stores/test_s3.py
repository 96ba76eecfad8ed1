"""Tests what is specific to the S3 store: its settings, and how it handles network faults."""

import random
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sandboxd import InvalidRequestError, UnavailableError
from sandboxd.snapshots.stores import open_store, s3
from tests.support.boxes import fails
from tests.support.proxy import Proxy

DATA = random.Random(0).randbytes(1 << 20) + bytes(1 << 20)


class FaultyProxy(Proxy):
    """A proxy that applies `faults` in turn: it replaces a text in the traffic, or with None cuts it off."""

    def __init__(self, port):
        self.faults = []
        super().__init__(socket.AF_INET, ("127.0.0.1", port))

    def _copy(self, source, target, inspected):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.faults and self.faults[0][0] in data:
                    old, new = self.faults.pop(0)
                    if new is None:
                        break
                    data = data.replace(old, new, 1)
                target.sendall(data)
        self._close(source, target)


@pytest.fixture
def wire(minio, open_s3):
    wire = FaultyProxy(minio.port)
    wire.store = open_s3(AWS_ENDPOINT_URL=f"http://127.0.0.1:{wire.port}")
    wire.store.create()
    yield wire
    wire.down()


@pytest.fixture
def scripted(open_s3):
    """A server that sends its `replies` in turn, for answers that MinIO cannot be made to give."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            server.bodies.append(self.rfile.read(int(self.headers["content-length"] or 0)))
            status, body = server.replies.pop(0)
            self.send_response(status)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        server.open = lambda **env: open_s3(AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}", **env)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def refusal(status, code, message="No"):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


@pytest.mark.parametrize("where", [b" HTTP/1.1", b"HTTP/1.1 20"], ids=["request", "reply"])
def test_every_call_outlasts_a_cut_connection(wire, where):
    for call, result in (
        (lambda: wire.store.put("packs/one", b"1"), None),
        (lambda: wire.store.get("packs/one"), b"1"),
        (lambda: list(wire.store.list("packs")), [("packs/one", 1)]),
        (lambda: wire.store.delete("packs/one"), None),
    ):
        wire.faults = [(where, None)] * 2
        assert call() == result and not wire.faults
    assert wire.store.get("packs/one") is None


def test_a_body_that_breaks_off_is_sent_again(wire):
    wire.faults = [(bytes(100), None)]
    wire.store.put("packs/one", DATA)
    assert not wire.faults
    for start in (0, 5):
        wire.faults = [(bytes(100), None)]
        assert wire.store.get("packs/one", start) == DATA[start:] and not wire.faults


def test_an_upload_damaged_on_the_way_is_never_kept(wire):
    damage = (b"good", b"evil")
    wire.faults = [damage]
    wire.store.put("packs/one", b"good")
    assert not wire.faults and wire.store.get("packs/one") == b"good"

    wire.faults = [damage] * s3.MAX_ATTEMPTS
    with fails(UnavailableError, "store_unavailable"):
        wire.store.put("packs/two", b"good")
    assert wire.store.get("packs/two") is None


def test_an_outage_is_named_and_passes(wire):
    wire.store.put("packs/one", b"1")
    wire.down()
    with fails(UnavailableError, "store_unavailable", f"127.0.0.1:{wire.port}"):
        wire.store.get("packs/one")
    wire.up()
    assert wire.store.get("packs/one") == b"1"


@pytest.mark.parametrize("size", [1, 32 << 20], ids=["waiting", "sending"])
@pytest.mark.slow
def test_a_silent_server_is_given_up_on(open_s3, monkeypatch, size):
    monkeypatch.setattr(s3, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        store = open_s3(AWS_ENDPOINT_URL=f"http://127.0.0.1:{listener.getsockname()[1]}")
        with fails(UnavailableError, "store_unavailable", "did not answer"):
            store.put("packs/one", bytes(size))
        listener.setblocking(False)
        for _ in range(s3.MAX_TIMEOUTS):
            listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "hush-hush", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "hush-hush", "InvalidAccessKeyId"),
        ("AWS_SESSION_TOKEN", "hush\nhush", "newline"),
    ],
)
@pytest.mark.slow
def test_bad_credentials_are_named_but_not_shown(open_s3, minio, name, value, cause):
    url = minio.new_url()
    open_s3(url).create()
    store = open_s3(url, **{name: value})
    for call in (store.create, lambda: store.get("installation")):
        with fails(UnavailableError, "store_unavailable", cause) as caught:
            call()
        assert url in caught.value.detail and "hush" not in caught.value.detail


def test_a_password_in_the_endpoint_is_not_shown(open_s3, wire):
    wire.down()
    with fails(UnavailableError, "store_unavailable", f"127.0.0.1:{wire.port}") as caught:
        open_s3(AWS_ENDPOINT_URL=f"http://me:hush@127.0.0.1:{wire.port}").get("installation")
    assert "hush" not in caught.value.detail


@pytest.mark.slow
def test_a_busy_server_is_tried_again_and_a_full_one_is_not(scripted):
    scripted.replies = [refusal(503, "SlowDown"), (502, b"<html>Bad gateway"), (200, b"")]
    scripted.open().put("packs/one", b"1")
    assert scripted.bodies == [b"1"] * 3

    scripted.replies = [refusal(507, "XMinioStorageFull", "The disk is full")]
    with fails(UnavailableError, "store_unavailable", "The disk is full (XMinioStorageFull)"):
        scripted.open().put("packs/one", b"2")
    assert scripted.bodies[3:] == [b"2"]


def test_a_disk_that_fills_during_a_write(scripted):
    scripted.replies = [refusal(400, "IncompleteBody")] * s3.MAX_ATTEMPTS
    with fails(UnavailableError, "store_unavailable", "may be full"):
        scripted.open().put("packs/one", b"1")


def test_a_server_that_is_not_s3_never_says_absent_or_empty(scripted):
    store = scripted.open()
    scripted.replies = [(404, b"Not found"), (200, b"<html><body>Welcome</body></html>"), (200, b"Welcome")]
    for call in (lambda: store.get("installation"), *[lambda: list(store.list("packs"))] * 2):
        with fails(UnavailableError, "store_unavailable"):
            call()


def test_a_server_that_ignores_ranges(scripted):
    scripted.replies = [(200, b"0123456789")]
    assert scripted.open().get("packs/one", 2, 3) == b"234"


def test_a_bucket_is_made_only_if_absent_and_in_the_region(scripted):
    store = scripted.open(AWS_REGION="eu-north-1")
    scripted.replies = [(200, b"<ListBucketResult/>"), refusal(404, "NoSuchBucket"), (200, b"")]
    store.create()
    assert len(scripted.bodies) == 1
    store.create()
    assert b"<LocationConstraint>eu-north-1<" in scripted.bodies[2]


@pytest.mark.parametrize("inner", ["snapshots", "packs", "drafts", "packs/ab"])
@pytest.mark.slow
def test_a_store_inside_the_folders_of_another(open_s3, minio, inner):
    bucket = minio.new_url().rpartition("/")[0]
    stores = [open_s3(bucket), open_s3(f"{bucket}/{inner}/")]
    keys = ["images/1", "packs/ab/1", "sandboxes/1", "snapshots/1"]
    for size, store in enumerate(stores):
        store.create()
        for key in ("installation", *keys):
            store.put(key, bytes(size))
    for size, store in enumerate(stores):
        folders = ("drafts", "images", "packs", "sandboxes", "snapshots")
        assert [item for folder in folders for item in store.list(folder)] == [(key, size) for key in keys]


def test_keys_lie_under_the_prefix_and_folder_markers_are_passed_over(open_s3, minio):
    store = open_s3()
    store.create()
    bucket = store.url.split("/")[2]
    for key in ("prefix/packs/ab/one", "prefix/packs/cd/"):
        minio.client.put_object(Bucket=bucket, Key=key)
    assert list(store.list("packs")) == [("packs/ab/one", 0)]


@pytest.mark.parametrize(
    "url",
    [
        "s3://",
        "s3://me:hush@abc/a",
        "s3://abc:1/a",
        "s3://abc/a?hush",
        "s3://abc//a",
        "s3://abc/..",
        "gs://abc",
    ],
)
def test_a_bad_url(open_s3, url):
    with fails(InvalidRequestError, "invalid_config", "s3://bucket/prefix") as caught:
        open_s3(url)
    assert "hush" not in caught.value.detail


def test_a_bad_endpoint(open_s3, minio):
    with fails(InvalidRequestError, "invalid_config", "Invalid endpoint"):
        open_s3(AWS_ENDPOINT_URL=f"127.0.0.1:{minio.port}")


def test_only_a_folder_store_has_a_folder(open_s3, tmp_path):
    assert (open_store(None, tmp_path).folder, open_s3().folder) == (tmp_path / "store", None)


def test_a_folder_store_does_without_boto3(tmp_path):
    program = (
        "import sys; from sandboxd.snapshots.stores import open_store; "
        "open_store('store', None); print('botocore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"False\n"
