"""The daemon's memory while 1 GiB goes through it, in every way that it can."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import psutil

from sandboxd import OutputEvent
from tests.support.daemon import Daemon, wait_for

from .report import verdict

MIB = 1024
TARGET_MB = 200


def run(daemon: Daemon) -> bool:
    box = daemon.client.sandbox("memory", memory_mb=128)  # so that the guest cannot hold it either
    block = os.urandom(1 << 20)

    def data() -> Iterator[bytes]:
        return (n.to_bytes(4) + block[4:] for n in range(MIB))

    expected = _digest(data())

    def stdin() -> bool:
        command = box.spawn("sha256sum", keep_stdin_open=True)
        box.write_stdin(command.id, data(), close=True)
        return wait_for(lambda: box.command(command.id).stdout).split()[0] == expected

    def streamed() -> bool:
        events = box.stream("cat big", encoding="base64")
        return _digest(event.data_bytes for event in events if isinstance(event, OutputEvent)) == expected

    steps: dict[str, Callable[[], bool]] = {
        "write a file": lambda: box.write_file("big", data()).size == MIB << 20,
        "read a file": lambda: _digest(box.stream_file("big")) == expected,
        "exec, stdin": stdin,
        "exec, streamed": streamed,
        "exec, buffered": lambda: box.exec("cat big; echo END").stdout.endswith("END\n"),
    }
    print(f"{'1 GiB through':36}{'MB/s':>10}{'daemon MB':>12}")
    peaks = []
    for label, step in steps.items():
        seconds, peak = measure(psutil.Process(daemon.process.pid), step)
        peaks.append(peak)
        print(f"{label:36}{(MIB << 20) / 1e6 / seconds:10.0f}{peak:12.0f}")
    box.delete()
    return verdict(f"the daemon under {TARGET_MB} MB", max(peaks) < TARGET_MB)


def measure(process: psutil.Process, step: Callable[[], bool]) -> tuple[float, float]:
    """Seconds, and the most resident MB of `process`, sampled every 10 ms."""
    done, samples = threading.Event(), [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.01):
            samples.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    began = time.perf_counter()
    assert step(), "the result was wrong"
    done.set()
    return time.perf_counter() - began, max(samples) / 1e6


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
