"""A warm command, beside `docker exec` in the same container."""

import http.client
import json
import statistics
import time
import uuid
from collections.abc import Callable

from tests.support import images
from tests.support.daemon import Daemon

from .report import verdict

ROUNDS = 100
PAUSE = 0.05  # lets the engine finish with the call before
TARGET = 8


def run(daemon: Daemon) -> bool:
    box = daemon.client.sandbox("latency")
    [container] = daemon.containers(box)
    api, connection = images.engine().api, http.client.HTTPConnection("127.0.0.1", daemon.settings["port"])

    def rest(command: str, **options: str) -> str:
        body = json.dumps({"command": command, "id": uuid.uuid4().hex, **options}).encode()
        connection.request(
            "POST", "/v1/sandboxes/latency/exec", body, {"authorization": f"Bearer {daemon.token}"}
        )
        return json.load(connection.getresponse())["stdout"]

    def docker_exec(command: str) -> str:
        created = api.exec_create(container.id, ["bash", "-c", command], user="sandbox")
        output = api.exec_start(created)
        assert api.exec_inspect(created)["ExitCode"] == 0
        return output.decode()

    ways: dict[str, Callable[[str], str]] = {
        "docker exec (SDK)": docker_exec,
        "REST": rest,
        "REST, named shell": lambda command: rest(command, shell="s"),
        "Python client": lambda command: box.exec(command).stdout,
    }
    times: dict[str, list[float]] = {label: [] for label in ways}
    for n in range(ROUNDS):
        for label, way in ways.items():
            time.sleep(PAUSE)
            times[label].append(_timed(way, n))
    times["REST, with no pause between calls"] = [_timed(rest, n) for n in range(ROUNDS)]
    box.delete()

    medians = {label: statistics.median(ms) for label, ms in times.items()}
    ratios = {label: medians["docker exec (SDK)"] / median for label, median in medians.items()}
    print(f"{'warm command':36}{'median ms':>10}{'p95 ms':>9}{'ratio':>8}")
    for label, ms in times.items():
        p95 = statistics.quantiles(ms, n=20)[-1]
        print(f"{label:36}{medians[label]:10.1f}{p95:9.1f}{ratios[label]:7.1f}x")
    return verdict(f"REST at least {TARGET} times faster than docker exec", ratios["REST"] >= TARGET)


def _timed(way: Callable[[str], str], n: int) -> float:
    began = time.perf_counter()
    output = way(f"echo {n}")
    took = time.perf_counter() - began
    assert output == f"{n}\n", output
    return took * 1000
