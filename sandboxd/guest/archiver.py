"""A program that packs, unpacks or moves a folder as the user. It tells of a failure on stderr, in JSON."""

import json
import os
import shutil
import signal
import sys

from .archives import BLOCK, pack, survey, unpack


def main() -> None:
    verb, folder, *more = sys.argv[1:]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that a draft is removed
    try:
        if verb == "unpack":
            unpack(sys.stdin.buffer, folder)
            while sys.stdin.buffer.read(BLOCK):  # padding
                pass
        elif verb == "move":
            if os.path.isdir(more[0]):
                os.rmdir(more[0])  # or it would be moved into that
            shutil.move(folder, more[0])
        else:
            survey(folder)
            sys.stdout.buffer.writelines(pack(folder))
    except OSError as error:
        sys.exit(json.dumps([error.errno, error.strerror or str(error), error.filename]))
