"""Which containers are trusted after a reboot. A changed boot id stands for one; tests/vm cuts real power."""

import pytest

from tests.support.boxes import cycle, end_reasons, run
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
    daemon.sql("UPDATE sandboxes SET sync_token = :token", token=OLD_TOKEN)
    return daemon.start().client.sandbox("a")


def test_a_restore_that_was_not_synced_is_not_taken_for_newer(restored):
    daemon, box = restored
    run(box, f": > file; rm {TOKEN}")
    box = reboot(daemon)
    assert run(box, "cat file") == "whole\n" and end_reasons(box) == [None, "lost", "stopped"]


def test_a_synced_container_keeps_its_unsaved_files(restored):
    daemon, box = restored
    run(box, f"echo newer > file; printf {OLD_TOKEN} > {TOKEN}")
    box = reboot(daemon)
    assert run(box, "cat file") == "newer\n" and "lost" not in end_reasons(box)


def test_a_kept_container_is_restored_anew(restored):
    daemon, box = restored
    box.stop()
    [kept] = daemon.containers()
    box = reboot(daemon)
    assert run(box, "cat file") == "whole\n" and box.info().session.origin == "restored"
    assert kept.id not in [container.id for container in daemon.containers()]
