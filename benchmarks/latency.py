"""A warm command."""

import http.client
import json
import uuid
from contextlib import ExitStack
from functools import partial

from tests.support import images

from .bench import Bench, settled
from .peers import PEERS, Docker
from .report import echo, faster, interleave, table, timed, verdict

ROUNDS = 100


def run(bench: Bench) -> bool:
    daemon = bench.daemon
    box = daemon.client.sandbox("latency", snapshot_interval=None)
    connection = http.client.HTTPConnection("127.0.0.1", daemon.settings["port"])

    def rest(command: str, **options: str) -> str:
        body = json.dumps({"command": command, "id": uuid.uuid4().hex, **options}).encode()
        connection.request(
            "POST", "/v1/sandboxes/latency/exec", body, {"authorization": f"Bearer {daemon.token}"}
        )
        return json.load(connection.getresponse())["stdout"]

    with ExitStack() as stack:
        others = {label: kind() for label, kind in ({"docker exec": Docker} | PEERS).items()}
        for other in others.values():
            other.start(bench.image)
            stack.callback(other.close)
        others["SWE-ReX"].open_shell()
        theirs = {label: other.run for label, other in others.items()}
        theirs["SWE-ReX, in a shell"] = others["SWE-ReX"].run_in_shell
        ours = {
            "REST, named shell": partial(rest, shell="s"),
            "REST": rest,
            "Python client, named shell": lambda command: box.exec(command, shell="s").stdout,
        }
        settled(daemon)
        ways = {
            label: lambda n, way=way: timed(partial(echo, way, n)) for label, way in (theirs | ours).items()
        }
        times = interleave(ways, ROUNDS, pause=0.04)
    times["REST, named shell, with no pause"] = [ways["REST, named shell"](n) for n in range(ROUNDS)]
    times["REST, named shell, changing it"] = interleave(
        {"": lambda n: timed(partial(echo, lambda text: rest(f"N={n}; {text}", shell="s"), n))},
        ROUNDS,
        pause=0.04,
    )[""]
    box.delete()

    medians = table("a warm command", times)
    named, client = medians["REST, named shell"], medians["Python client, named shell"]
    target = 25 if int(images.engine().version()["Version"].split(".")[0]) >= 26 else 12
    verdicts = [
        faster("a warm command", named, medians["docker exec"], "docker exec", target),
        verdict("its client is ahead of every peer", client < min(medians[label] for label in theirs)),
    ]
    return all(verdicts)
