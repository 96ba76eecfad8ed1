"""The tutorial. The page itself says what each command must print."""

import sys

from tests.docs.reader import matches


def test_the_tutorial(daemon, read, claim):
    claim("tour", "tour-copy")
    port = f":{daemon.settings['port']}"
    reader = read("docs/tutorial.md", daemon.env, replace={":7450": port}, skip=["make run"])
    (reader.folder / ".venv").symlink_to(sys.prefix)

    reader.follow(until="--shell")
    tour = daemon.client.sandbox("tour", create=False)
    tour.update(snapshot_interval=None)  # on a slow machine, an automatic snapshot would add to the timeline
    reader.follow(until="sandboxd rm")
    assert [session.origin for session in tour.sessions()] == ["restored", "created"]
    assert tour.read_file("site/index.html") == b"<h1>Hello</h1>\n"
    assert daemon.client.sandbox("tour-copy", create=False).exec("test -e site").exit_code == 1

    reader.follow()
    assert not list(daemon.client.sandboxes(prefix="tour"))
    assert not list(daemon.client.snapshots(sandbox="tour"))


def test_output_that_differs_from_the_page_is_noticed():
    assert matches("id  ...\n...\nend\n", "id 42\n\none\ntwo\nend\n")
    for printed in ("", "id 42\n", "name 42\nend\n", "id 42\nend\nmore\n"):
        assert not matches("id ...\n...\nend\n", printed)
    assert not matches("id ...\n", "id 42\nmore\n")
