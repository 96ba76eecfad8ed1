"""A program that packs, unpacks or moves a folder as the user. It reports a failure on stderr, in JSON."""

import json
import os
import shutil
import signal
import sys
import tarfile
import time
from functools import partial

from ..protocol.tar import BLOCK, BadArchive, pack, total_size, unpack

EXIT_SIGNALS = (signal.SIGTERM, signal.SIGXFSZ)  # the second means that the sandbox is over its `disk_mb`


def main() -> None:
    verb, folder, *rest = sys.argv[1:]
    for number in EXIT_SIGNALS:
        signal.signal(number, _exit)
    try:
        if verb in ("unpack", "write"):
            if verb == "write":
                unpack(sys.stdin.buffer, "/", partial(_as_write, folder))
            else:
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


def _as_write(folder: str, member: tarfile.TarInfo) -> None:
    """Make a member land where a program's write would, through symbolic links and with the present time."""
    if not (member.isfile() or member.isdir()) or "\0" in member.name:
        raise BadArchive(f"{member.name[:200]!r} in the archive is not a file or a directory")
    member.name, member.mtime = os.path.realpath(os.path.join(folder, member.name))[1:], time.time()


def _exit(received: int, _: object) -> None:
    """Exit by an exception, so that a half-written file is removed. Later signals must not interrupt that."""
    for number in EXIT_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + received)
