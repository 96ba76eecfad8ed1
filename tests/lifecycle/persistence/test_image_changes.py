"""Changes deep in the image's own directories, which a live snapshot enters only if it must."""

import pytest

from tests.support import images
from tests.support.boxes import run

# Each has a tree of its own, so that no change makes the scan enter that of another.
CHANGES = {
    "append": "echo more >> a/b/file",
    "overwrite": "cp -p a/b/file /tmp/t; printf X | dd of=a/b/file conv=notrunc; touch -r /tmp/t a/b/file",
    "mode": "chmod 600 a/b/file",
    "owner": "chown 7:7 a/b/file",
    "delete": "rm a/b/file",
    "create": "echo new > a/b/new",
    "rename": "mv a/b/file a/b/moved",
    "replace": "rm -r a/b; mkdir a/b; echo other > a/b/other",
    "link": "ln a/b/file /second-name; echo through >> /second-name",
    "linked": "echo more >> a/b/file",
    "twin": "echo more >> a/b/twin",
    "volume with space": "echo more >> a/b/file",
}
LOOK = "find /trees -exec stat {} +"  # so that the kernel remembers how each was
SURVEY = """
    find /second-name /trees -type f -exec sh -c 'echo $(stat -c "%n %a %u" "$1") $(cat "$1")' - {} ';' | sort
"""


@pytest.fixture(scope="module")
def image():
    """Listing a directory refreshes what the kernel knows of its first few entries, so /trees has many."""
    folders = " ".join(f'"{name}"' for name in (*CHANGES, "untouched"))
    return images.build(f"""
        FROM {images.busybox()}
        RUN for n in {folders}; do mkdir -p "/trees/$n/a/b" && echo old > "/trees/$n/a/b/file"; done \\
            && cd /trees && mkdir -p $(seq 500) far/a && echo old > file \\
            && ln linked/a/b/file far/a/twin && ln twin/a/b/file far/a/other && ln far/a/other twin/a/b/twin
        VOLUME ["/trees/volume with space/a/b"]
    """)


@pytest.mark.slow
@pytest.mark.parametrize("past", ["new", "scanned", "restored"])
def test_a_live_snapshot_has_every_change(daemon, name, image, past):
    box = daemon.client.sandbox(name, image=image, snapshot_interval=None)
    if past == "restored":
        run(box, "echo edited > /trees/file")
        box.stop(evict=True)
    run(box, LOOK)
    if past != "new":
        box.snapshot()
    for tree, change in CHANGES.items():
        run(box, f"cd '/trees/{tree}'; {change}")

    copy = daemon.client.sandbox(f"{name}-copy", from_snapshot=box.snapshot().id)
    assert run(copy, SURVEY) == (present := run(box, SURVEY))
    assert "/trees/untouched/a/b/file 644 0 old\n" in present


def test_a_later_change_beside_an_earlier_one_is_seen(daemon, name, image):
    box = daemon.client.sandbox(name, image=image, snapshot_interval=None)
    for word in ("one", "two", "six"):
        for tree in ("append", "mode"):
            run(box, f"echo {word} > /trees/{tree}/a/b/file")
            snapshot = daemon.client.snapshot(box.snapshot().id)
            assert snapshot.read_file(f"/trees/{tree}/a/b/file") == f"{word}\n".encode()


def test_what_grows_in_the_images_directories_counts_as_disk(daemon, name, image):
    box = daemon.client.sandbox(name, image=image)
    run(box, LOOK)
    for tree in ("append", "volume with space"):
        run(box, f"head -c 3000000 /dev/urandom >> '/trees/{tree}/a/b/file'")
    assert 6_000_000 < box.stats().disk_bytes < 7_000_000
