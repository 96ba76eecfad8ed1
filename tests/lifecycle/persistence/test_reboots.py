"""Which containers are trusted after a reboot. A changed boot id stands for one; tests/vm cuts real power."""

import pytest

from sandboxd import Client, UnavailableError
from tests.support.boxes import cycle, end_reasons, fails, moved_away, run
from tests.support.daemon import wait_for

TOKEN = "/.sandboxd/local/synced"
OLD_TOKEN = "0000/from-before-the-reboot"


@pytest.fixture
def restored(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("a", snapshot_interval=None)
    run(box, "echo whole > file")
    cycle(box)
    run(box, "true")
    [(token,)] = daemon.sql("SELECT sync_token FROM sandboxes")
    wait_for(lambda: box.exec(f"cat {TOKEN}").stdout == token)
    return daemon, box


def reboot(daemon):
    daemon.kill()
    daemon.containers()[0].stop()
    daemon.sql("UPDATE sandboxes SET sync_token = :token WHERE sync_token IS NOT NULL", token=OLD_TOKEN)
    return daemon.start().client.sandbox("a", create=False)


@pytest.mark.slow
def test_a_restore_that_was_not_synced_is_not_taken_for_newer(restored):
    daemon, box = restored
    run(box, f": > file; echo late > other; rm {TOKEN}")
    box = reboot(daemon)
    assert run(box, "cat file") == "whole\n" and end_reasons(box) == [None, "lost", "stopped"]
    [aside] = [snapshot for snapshot in box.snapshots() if snapshot.reason == "recovered"]
    assert daemon.client.snapshot(aside.id).read_file("/other") == b"late\n"
    assert daemon.client.verify_store().ok


@pytest.mark.slow
def test_a_container_that_a_save_found_synced_needs_no_token(restored):
    daemon, box = restored
    box.snapshot()
    run(box, "echo newer > file; rm -r /.sandboxd/local")
    assert run(reboot(daemon), "cat file") == "newer\n"


def test_a_synced_container_keeps_its_unsaved_files(restored):
    daemon, box = restored
    run(box, f"echo newer > file; printf {OLD_TOKEN} > {TOKEN}")
    box = reboot(daemon)
    assert run(box, "cat file") == "newer\n" and "lost" not in end_reasons(box)


@pytest.mark.slow
def test_a_kept_container_is_restored_anew(restored):
    daemon, box = restored
    box.stop()
    [kept] = daemon.containers()
    box = reboot(daemon)
    with moved_away(daemon.store), fails(UnavailableError, "store_unavailable"):
        Client(daemon.url, daemon.token, retries=0).sandbox("a")
    assert daemon.containers() == [kept]  # it may be the only copy
    assert run(box, "cat file") == "whole\n" and box.info().session.origin == "restored"
    assert kept.id not in [container.id for container in daemon.containers()]
