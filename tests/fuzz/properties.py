"""What holds for our parsers whatever bytes they get. Hypothesis and atheris both try to break it."""

import json
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sandboxd.errors import SandboxdError
from sandboxd.guest.protocol import changes
from sandboxd.guest.protocol.wire import LinkLost, Refusal
from sandboxd.link import Link
from sandboxd.link.answers import error_of
from sandboxd.link.commands import Transcript
from sandboxd.snapshots import browse, packs
from sandboxd.snapshots.contents import records
from sandboxd.snapshots.difference import differences
from sandboxd.snapshots.intake import Intake
from sandboxd.snapshots.maintenance.references import tree_refs, walk
from sandboxd.snapshots.trees import Trees

WINDOW = 512


async def check_frames(stream, step):
    """However the stream is cut, each channel gets the same, within its window, or a named error."""
    assert await _receive([stream]) == await _receive(
        stream[at : at + step] for at in range(0, len(stream), step)
    )


async def _receive(parts):
    link = Link()
    channels = [link.open({"window": WINDOW}) for _ in range(2)]
    for part in parts:
        link.data_received(part)
    link.close()
    return [await _outcome(channel) for channel in channels]


async def _outcome(channel):
    messages, transcript = [], Transcript("id", "utf-8", 16)
    try:
        while (message := await channel.receive()) is not None:
            messages.append(message)
        ending = json.dumps(await channel.result())
    except Refusal as refusal:
        ending = str(error_of(refusal)).encode()
    except LinkLost as error:
        ending = error.args
    assert sum(map(len, messages)) < 3 * WINDOW
    with suppress(SandboxdError, Refusal, LinkLost):
        for message in messages:
            transcript.event(*transcript.add(message)).model_dump_json()
        transcript.describe(await channel.result()).model_dump_json()
    assert all(len(output.head + output.tail) <= 16 for output in transcript.outputs)
    return messages, ending


class _Blobs(dict):
    """Stands in for both the writer and the repository, which need a database."""

    read_ahead = ThreadPoolExecutor(1)

    def add(self, data):
        self[blob := packs.blob_id(data)] = data
        return blob

    def flush(self):
        pass

    def read(self, ids):
        return {blob: self[blob] for blob in ids}

    def read_one(self, blob):
        return self[blob]


def check_tree(*captures):
    """Each capture gets a named error, or makes a tree that can be shown, marked and restored exactly.

    Returns the number of captures that were accepted.
    """
    blobs, tree, taken = _Blobs(), None, 0
    for messages in captures:
        try:
            tree, root = _take(blobs, messages, tree)
        except SandboxdError as error:
            assert error.code in ("guest_failed", "too_many_files")
            continue
        taken, trees = taken + 1, Trees(blobs)
        everything = list(differences(trees, None, root))
        for path, _, entry in everything:
            assert not {"", ".", ".."} & set(path.split("/")[1:]) and "\0" not in path
            browse.describe(path, entry).model_dump_json()
        walk(blobs, tree_refs([tree]), lambda ref, _: blobs[ref.id] is not None)
        restored = changes.pack(records(trees, everything))
        if any(entry.link for _, _, entry in everything):
            deque(restored, maxlen=0)  # a guest may give one link to two files, of which a restore makes one
        else:
            assert _take(blobs, restored, None)[0] == tree
    return taken


def _take(blobs, messages, base):
    intake = Intake(blobs, base)
    intake.writer = blobs
    for message in messages:
        intake.take(message)
    return intake.finish()


def check_pack(data, intact=None):
    """A pack's table and its salvage stay within its bytes, and each blob decodes correctly or not at all.

    If the pack is known to be undamaged, `intact` has its blobs by id.
    """
    table, salvaged = packs.read_table("id", data, len(data)), packs.salvage("id", data)
    for locations in (table or [], salvaged):
        found = {}
        for location in locations:
            assert 0 <= location.start <= location.start + location.length <= len(data)
            found[location.id] = blob = packs.decompress(packs.frame(data, location), location.id)
            assert blob is None or packs.blob_id(blob) == location.id
        assert intact is None or found == intact
