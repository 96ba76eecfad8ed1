"""Several daemons on one database and one bucket, and callers that go from one to the next."""

import itertools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2

CALLERS = 50


def shared_settings(postgres, minio):
    keys = {"token": secrets.token_hex(16), "secret_key": secrets.token_hex(16)}
    return {"shared": True, "database_url": postgres.new_url(), "store_url": minio.new_url(), **keys}


def append(apis, name, number):
    """As a caller behind a load balancer would: with an id, and again until one daemon answers."""
    body, deadline = {"command": f"echo {number} >> /log", "id": f"append-{number}"}, time.monotonic() + 180
    for api in itertools.islice(itertools.cycle(apis), number % len(apis), None):
        assert time.monotonic() < deadline, f"no daemon took append {number}"
        with suppress(httpx2.TransportError):
            answer = api.put(f"sandboxes/{name}", timeout=8)
            if answer.is_success:
                answer = api.post(f"sandboxes/{name}/exec", json=body, timeout=8)
            if answer.is_success:
                assert answer.json()["exit_code"] == 0, answer.text
                return
            assert answer.status_code == 503, answer.text
        time.sleep(0.2)


def race(apis, name, rounds=1, meanwhile=lambda done: None):
    """Returns what the log must hold."""
    done = []

    def call(caller):
        for number in range(caller, CALLERS * rounds, CALLERS):
            append(apis, name, number)
            done.append(number)

    with ThreadPoolExecutor(CALLERS) as pool:
        calls = pool.map(call, range(CALLERS))
        meanwhile(done)
        list(calls)
    return list(range(CALLERS * rounds))


def logged(box):
    return sorted(map(int, box.read_file("/log").split()))
