"""The command line and the client's import, each as a whole process."""

import subprocess
import sys
from functools import partial

from tests.promises import released

from .bench import Bench, settled
from .peers import Docker
from .report import faster, interleave, table, timed

ROUNDS = 30
WORKS = {
    "importing the client": ["-c", "from sandboxd import Client"],
    "ls": ["-m", "sandboxd", "ls"],
    "--help": ["-m", "sandboxd", "--help"],
}


def run(bench: Bench) -> bool:
    docker, box = Docker(), bench.daemon.client.sandbox("cli", snapshot_interval=None)
    docker.start(bench.image)
    (old := bench.folder / "released").mkdir()
    released.unpack("0.1-daemon", released.unpack("0.1", old))
    settled(bench.daemon)

    def process(words: list[str], folder: object, _: int) -> float:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return timed(partial(subprocess.run, words, env=bench.daemon.env, cwd=folder, check=True, **quiet))

    def compare(work: str, than: str, theirs: list[str], ours: list[str], at_least: float) -> bool:
        ways = {than: partial(process, theirs, old), "sandboxd": partial(process, ours, bench.folder)}
        before, after = table(work, interleave(ways, ROUNDS, pause=0.05)).values()
        return faster(work, after, before, than, at_least)

    program = sys.executable.rpartition("/")[0] + "/sandboxd"
    theirs, ours = ["docker", "exec", docker.id, "true"], [program, "exec", box.name, "--", "true"]
    verdicts = [compare("sandboxd exec", "docker exec", theirs, ours, 1 / 2)]
    for work, words in WORKS.items():  # Python finds the release first in its own folder
        verdicts.append(compare(work, "version 0.1", [sys.executable, *words], [sys.executable, *words], 2))
    box.delete()
    docker.close()
    return all(verdicts)
