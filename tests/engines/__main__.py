"""Run the tests, or any command, on engines like those that users run."""

import argparse
import os
import subprocess
import sys
import time

from tests.support import images
from tests.support.engines import KINDS, Engine

from .strangers import strangers


def run_on(kind, command, more_images):
    """Returns the command's exit code."""
    with Engine(kind) as engine, strangers(engine.client):
        for image in (images.default(), images.busybox(), *more_images):
            engine.load(image)
        return subprocess.call(engine.command(command), env=os.environ | engine.env)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.engines", description=__doc__)
    parser.add_argument("--image", action="append", default=[], help="copy this image to each engine first")
    parser.add_argument("kinds", help=f"one or more of {', '.join(KINDS)}, with commas between")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    kinds = arguments.kinds.split(",")
    if unknown := set(kinds) - set(KINDS):
        parser.error(f"there is no engine {unknown.pop()!r}")
    failed = []
    for kind in kinds:
        began = time.monotonic()
        code = run_on(kind, arguments.command, arguments.image)
        failed += [kind] if code else []
        print(f"{kind}: {'failed' if code else 'passed'} in {time.monotonic() - began:.0f} s", flush=True)
    sys.exit(f"Failed on {', '.join(failed)}." if failed else 0)


main()
