"""A program that packs, unpacks or moves a folder as the user. It reports a failure on stderr, in JSON."""

import json
import os
import shutil
import signal
import sys

from ..protocol.tar import BLOCK, pack, total_size, unpack

EXIT_SIGNALS = (signal.SIGTERM, signal.SIGXFSZ)  # the second means that the sandbox is over its `disk_mb`


def main() -> None:
    verb, folder, *rest = sys.argv[1:]
    for number in EXIT_SIGNALS:
        signal.signal(number, _exit)
    try:
        if verb == "unpack":
            unpack(sys.stdin.buffer, folder)
            while sys.stdin.buffer.read(BLOCK):  # padding
                pass
        elif verb == "move":
            destination = rest[0]
            if os.path.isdir(destination):
                os.rmdir(destination)  # or shutil would move the folder into it
            shutil.move(folder, destination)
        else:
            total_size(folder)
            sys.stdout.buffer.writelines(pack(folder))
    except OSError as error:
        sys.exit(json.dumps([error.errno, error.strerror or str(error), error.filename]))


def _exit(received: int, _: object) -> None:
    """Exit by an exception, so that a half-written file is removed. Later signals must not interrupt that."""
    for number in EXIT_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + received)
