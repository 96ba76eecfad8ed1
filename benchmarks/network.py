"""Egress and previews: their rate, the daemon's memory meanwhile, and what they add to a request."""

import http.client
import inspect
import socket
import statistics
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import psutil

from tests.support.daemon import Daemon, wait_for
from tests.support.sites import BLOCK, ONLY_SITES

from .memory import measure
from .report import verdict

MIB = 1024
TARGET_EGRESS_RATE, TARGET_RATE, TARGET_GROWTH_MB, TARGET_ADDED_MS = 250, 100, 30, 3

APP = """
require("http").createServer(async (request, response) => {
  let size = 0
  for await (const part of request) size += part.length
  const block = Buffer.alloc(1 << 20)
  for (let n = Number(request.url.slice(1)); n > 0; n--)
    if (!response.write(block)) await new Promise(resolve => response.once("drain", resolve))
  response.end(request.url === "/" ? String(size) : "")
}).listen(8000, "127.0.0.1")
"""


def run(daemon: Daemon) -> bool:
    box = daemon.client.sandbox(
        "network",
        network=ONLY_SITES,
        secrets={"key": {"domain": "other.test", "value": "Bearer x"}},
        services={"app": {"command": 'node -e "$APP"', "env": {"APP": APP}}},
        snapshot_interval=None,
    )
    preview = box.expose(8000)
    url = urlsplit(preview.url)
    headers = {"host": url.netloc, "sandboxd-key": preview.key}
    visitor = http.client.HTTPConnection("127.0.0.1", url.port)

    def curl(arguments: str, figure: str = "size_download") -> Callable[[], bool]:
        command = f"head -c {MIB}M /dev/zero | curl -fsS -o /dev/null -w '%{{{figure}}}' {arguments}"
        return lambda: int(box.exec(command).check().stdout) >= MIB << 20

    def download() -> bool:
        visitor.request("GET", f"/{MIB}", headers=headers)
        answer = visitor.getresponse()
        return sum(map(len, iter(lambda: answer.read(1 << 20), b""))) == MIB << 20

    def upload() -> bool:
        visitor.request("POST", "/", [BLOCK] * MIB, headers | {"content-length": str(MIB << 20)})
        return int(visitor.getresponse().read()) == MIB << 20

    steps = {
        "egress, HTTP": curl(f"http://plain.test/megabytes/{MIB}"),
        "egress, HTTPS": curl(f"https://site.test/megabytes/{MIB}"),
        "egress, HTTPS upload": curl("-T - https://site.test/echo/", "size_upload"),
        "egress, HTTPS with a secret": curl(f"https://other.test/megabytes/{MIB}"),
        "preview, download": download,
        "preview, upload": upload,
    }
    median_ms(url.port, headers)  # the service has started, and all is loaded
    process, rates, growth = psutil.Process(daemon.process.pid), [], []
    print(f"{'1 GiB through':36}{'MB/s':>10}{'daemon MB':>12}{'grew by':>10}")
    for label, step in steps.items():
        before = process.memory_info().rss / 1e6
        seconds, peak = measure(process, step)
        rates.append((MIB << 20) / 1e6 / seconds)
        growth.append(peak - before)
        print(f"{label:36}{rates[-1]:10.0f}{peak:12.0f}{growth[-1]:10.0f}")

    inside = (
        f"import http.client, statistics, time\n{inspect.getsource(median_ms)}\nprint(median_ms(8000, {{}}))"
    )
    direct, through = float(box.exec(["python3", "-c", inside]).check().stdout), median_ms(url.port, headers)
    print(f"a request: {direct:.2f} ms inside the sandbox, {through:.2f} ms through its preview")

    program = f"import socket, statistics, time\n{inspect.getsource(connection_ms)}"
    outside = connection_ms(*daemon_side(daemon, "plain.test"))
    calls = "print(connection_ms(socket.gethostbyname('plain.test'), 80), connection_ms('plain.test', 80))"
    redirected, by_name = map(
        float, box.exec(["python3", "-c", f"{program}\n{calls}"]).check().stdout.split()
    )
    print(f"a new connection: {outside:.2f} ms outside the sandbox, and {redirected:.2f} ms from inside")
    print(f"with a lookup of its name each time: {by_name:.2f} ms")

    def command_ms() -> float:
        times = []
        for _ in range(100):
            time.sleep(0.03)
            began = time.perf_counter()
            assert box.exec("echo hi").stdout == "hi\n"
            times.append((time.perf_counter() - began) * 1000)
        return statistics.median(times)

    alone, before = command_ms(), next(box.connections()).at
    box.spawn("for n in 1 2 3 4; do curl -s https://site.test/megabytes/9999 | sleep 999 & done; wait")
    visitor.request("GET", "/9999", headers=headers)  # and never read
    wait_for(lambda: sum(each.at > before for each in box.connections()) == 4 and box.stats().cpu < 0.02)
    stalled = command_ms()
    print(f"a command: {alone:.1f} ms alone, {stalled:.1f} ms beside five stalled downloads")
    visitor.close()
    box.delete()
    verdicts = [
        verdict(
            f"egress downloads at {TARGET_EGRESS_RATE} MB/s or more", min(rates[:2]) >= TARGET_EGRESS_RATE
        ),
        verdict(f"a new connection adds under {TARGET_ADDED_MS} ms", redirected - outside < TARGET_ADDED_MS),
        verdict(f"all egress and previews at {TARGET_RATE} MB/s or more", min(rates) >= TARGET_RATE),
        verdict(f"the daemon grows by under {TARGET_GROWTH_MB} MB", max(growth) < TARGET_GROWTH_MB),
        verdict(f"a preview adds under {TARGET_ADDED_MS} ms", through - direct < TARGET_ADDED_MS),
        verdict("stalled downloads slow a command by under a fifth", stalled < 1.2 * alone),
    ]
    return all(verdicts)


def daemon_side(daemon: Daemon, name: str) -> tuple[str, int]:
    """Return the address and port that the daemon dials for a name."""
    host, port = dict(pair.split("=") for pair in daemon.settings["egress_hosts"].split(","))[name].split(":")
    return host, int(port)


def connection_ms(host: str, port: int) -> float:
    """Time a connection and one small request. If `host` is a name, that includes its lookup."""
    times = []
    for _ in range(500):
        time.sleep(0.005)
        began = time.perf_counter()
        with socket.create_connection((host, port)) as connection:
            connection.sendall(b"GET /echo/ HTTP/1.0\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
            times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)


def median_ms(port: int, headers: dict[str, str]) -> float:
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []
    for _ in range(1000):
        began = time.perf_counter()
        connection.request("GET", "/", headers=headers)
        assert connection.getresponse().read() == b"0"
        times.append((time.perf_counter() - began) * 1000)
    return statistics.median(times)
