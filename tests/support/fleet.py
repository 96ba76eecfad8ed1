"""Several daemons on one database and one bucket, and callers that go from one to the next."""

import secrets
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2

CALLERS, ROUNDS = 50, 3
TIMEOUT = 5


def shared_settings(postgres, minio):
    keys = {"token": secrets.token_hex(16), "secret_key": secrets.token_hex(16)}
    return {"shared": True, "database_url": postgres.new_url(), "store_url": minio.new_url(), **keys}


def append(apis, name, number):
    """With an id, and again until one daemon answers. That one is first in `apis` afterwards."""
    body, deadline = {"command": f"echo {number} >> /log", "id": f"append-{number}"}, time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            answer = apis[0].put(f"sandboxes/{name}", timeout=TIMEOUT)
            if answer.is_success:
                answer = apis[0].post(f"sandboxes/{name}/exec", json=body, timeout=TIMEOUT)
            if answer.is_success:
                assert answer.json()["exit_code"] == 0, answer.text
                return
            assert answer.status_code == 503, answer.text
        apis.rotate()
        time.sleep(0.2)
    raise AssertionError(f"no daemon took append {number}")


def race(apis, name, midway=lambda: None):
    """Returns what the log must hold. `midway` comes after the first append, and before the last round."""
    begun, struck = threading.Event(), threading.Event()

    def call(caller):
        own = deque(apis)
        own.rotate(caller)
        try:
            for turn in range(ROUNDS):
                if turn == ROUNDS - 1:
                    struck.wait()
                append(own, name, turn * CALLERS + caller)
                begun.set()
        finally:
            begun.set()

    with ThreadPoolExecutor(CALLERS) as pool:
        calls = pool.map(call, range(CALLERS))
        try:
            begun.wait()
            midway()
        finally:
            struck.set()
        list(calls)
    return list(range(CALLERS * ROUNDS))


def logged(box):
    return sorted(map(int, box.read_file("/log").split()))
