"""Schemathesis calls every operation in the schema, with input that fits it and input that does not.

What it makes up is changed in two ways. Real names and ids go in, so that calls get past their look-ups.
And nothing may leave the machine or wait for ever: every image is the local busybox, no `source` is sent,
every program is `true`, so that no sandbox connects anywhere, and no stream is followed.
"""

import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.support import images

NAME = "real"
SETTINGS = {"services": {"web": {"command": "true"}}, "network": {"mode": "none"}, "snapshot_interval": None}


def prepare(http):
    """Makes what is missing. Gives real values for fields, and for what follows each word of a path."""
    url = f"/sandboxes/{NAME}"
    http.put(url, json=SETTINGS).raise_for_status()
    http.put(f"{url}/files", params={"path": "/tmp/file"}, content=b"text")
    http.post(f"{url}/exec", json={"command": "echo out", "id": "done"})
    snapshots = http.get(f"{url}/snapshots").json()["items"] or [http.post(f"{url}/snapshots").json()]
    return {
        **dict.fromkeys(("sandboxes", "sandbox"), NAME),
        **dict.fromkeys(("snapshots", "snapshot", "from_snapshot", "against", "parent"), snapshots[-1]["id"]),
        "commands": "done",
        "services": "web",
        "path": "/tmp/file",
        "user": "root",
    }


def rewritten(value, texts):
    """With the text of these fields replaced, at any depth."""
    if isinstance(value, list):
        return [rewritten(item, texts) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: texts[key] if key in texts and isinstance(item, type(texts[key])) else rewritten(item, texts)
        for key, item in value.items()
        if key != "source"
    }


def adapt(case, real_path, real_fields):
    harmless = {"image": images.busybox(), "command": "true", "on_create": "true", "argv": ["true"]}
    words = case.path.split("/")
    for before, word in itertools.pairwise(words):
        if word.startswith("{") and before in real_path:
            case.path_parameters[word.strip("{}")] = real_path[before]
    case.query = {key: item for key, item in rewritten(case.query, real_fields).items() if key != "follow"}
    case.body = rewritten(case.body, real_fields | harmless)


@pytest.mark.parametrize("examples", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_no_input_gets_a_server_error(new_daemon, examples):
    import requests
    import schemathesis

    schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
    daemon = new_daemon(max_running=8).start()
    schema = schemathesis.openapi.from_dict(
        daemon.http.get(f"{daemon.url}/openapi.json").json(),
        config=schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}}),
    )
    session, statuses, faults = requests.Session(), Counter(), []
    session.trust_env = False

    def check(operation, real):
        @settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of(*map(operation.as_strategy, schemathesis.GenerationMode)), st.integers(0, 7))
        def call(case, made_up):
            adapt(case, real if made_up < 7 else {}, real if made_up < 4 else {})
            reply = case.call(daemon.url, session, dict(daemon.http.headers), timeout=120)
            statuses[reply.status_code] += 1
            if reply.status_code >= 500 and reply.json()["code"] != "disk_full":  # which `disk_mb` asks for
                faults.append(f"{reply.request.method} {reply.request.url} {case.body!r:.500}: {reply.text}")

        call()

    operations = [result.ok() for result in schema.get_all_operations()]
    operations = [operation for operation in operations if not operation.path.endswith("/watch")]  # endless
    real = prepare(daemon.http)
    for operation in sorted(operations, key=lambda operation: (operation.method != "get", operation.path)):
        check(operation, real)
        if operation.method in ("delete", "patch"):
            real = prepare(daemon.http)
    print(len(operations), "operations:", dict(statuses))
    assert not faults, "\n".join(faults)
    assert statuses[200] > len(operations) / 2 and statuses[422], statuses
    assert "Traceback" not in daemon.log
