"""`make fuzz`: atheris on each parser for a minute. ARGS may name some, and add libFuzzer's flags."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sandboxd.guest", "sandboxd.link", "sandboxd.snapshots"]):
    from sandboxd.guest.protocol import wire
    from sandboxd.guest.protocol.output import PIECE
    from tests.fuzz import properties, seeds

FLAGS = ["-max_total_time=60", "-timeout=10", "-print_final_stats=1"]

loop = asyncio.new_event_loop()


# A mutation would nearly always spoil a length. So unless input starts with 0xff, lengths are filled in here.
def frames(data):
    """Lines of a kind, a channel and a payload."""
    if not data.startswith(b"\xff"):
        lines = [line for line in data.split(b"\n") if line[1:]]
        data = b"\xff" + b"".join(wire.HEADER.pack(*line[:2], len(line) - 2) + line[2:] for line in lines)
    loop.run_until_complete(properties.check_frames(data[1:], 1 + len(data) % 23))


def trees(data):
    """Lines of a capture each: records, a tab, and their bytes."""
    if data.startswith(b"\xff"):
        properties.check_tree([data[1:]])
    else:
        lines = (line.partition(b"\t") for line in data.split(b"\n"))
        properties.check_tree(*([len(head).to_bytes(4) + head + body] for head, _, body in lines))


def _line(records):
    return wire.encode([record for record, _ in records]) + b"\t" + b"".join(data for _, data in records)


TARGETS = {
    "frames": (
        frames,
        [
            b"\1\1" + PIECE.pack(0, 0) + "hé".encode() + b"\n\2\1" + wire.encode(seeds.SUMMARY),
            b'\4\1\0\0\1\0\n\3\2{"code":"disk_full","detail":"a"}\n\5\1',
            b"\xff" + wire.HEADER.pack(wire.END, 1, 2) + b"{}",
        ],
    ),
    "trees": (trees, [_line(seeds.RECORDS), _line(seeds.TWINS) + b"\n" + _line(seeds.RECORDS[1:])]),
    "packs": (properties.check_pack, [seeds.pack_of(b"", b"a" * 500, bytes(range(256)))[0]]),
}


def fuzz(name, flags):
    """Never returns. The corpus, and any input that fails, stay in a folder that it names."""
    target, starts = TARGETS[name]
    folder = Path(tempfile.mkdtemp(prefix=f"sandboxd-fuzz-{name}-"))
    for number, data in enumerate(starts):
        (folder / f"seed-{number}").write_bytes(data)
    print(f"Fuzzing {name} in {folder}", flush=True)
    atheris.Setup([name, *FLAGS, f"-artifact_prefix={folder}/", *flags, str(folder)], target)
    atheris.Fuzz()


flags = [word for word in sys.argv[1:] if word.startswith("-")]
names = [word for word in sys.argv[1:] if word not in flags] or list(TARGETS)
if unknown := set(names) - set(TARGETS):
    sys.exit(f"There is no target {min(unknown)}. There are: {', '.join(TARGETS)}.")
if len(names) == 1:
    fuzz(names[0], flags)
sys.exit(max(abs(subprocess.call([sys.executable, "-m", "tests.fuzz", name, *flags])) for name in names))
