"""Labelled snapshots that expire when they have not been used for a while."""

from sandboxd import InvalidRequestError
from tests.service.snapshots.test_recovery import lose_the_host, recover
from tests.support.boxes import fails, run


def test_unused_ones_go_and_the_expiry_survives_a_lost_database(new_daemon, postgres):
    daemon = new_daemon().start()
    box, gone = daemon.client.sandbox("box"), daemon.client.sandbox("gone")
    with fails(InvalidRequestError, "invalid_request", "`label`"):
        box.snapshot(expires_after=60)
    run(box, "echo mine > f")
    box.stop()
    old, used, relabelled, head = (box.snapshot(label, expires_after=3600).id for label in "abcd")
    orphan = gone.snapshot("e", expires_after=3600).id
    gone.delete()
    box.stop(evict=True)

    lose_the_host(daemon, postgres)
    recover(daemon).check_returncode()
    client = daemon.start().client
    assert all(client.snapshot(key).info().expires_at for key in (old, head, orphan))

    daemon.sql("UPDATE snapshots SET expires_at = created_at WHERE expires_at IS NOT NULL")
    client.sandbox("copy", from_snapshot=used, wake=False)
    client.snapshot(relabelled).update(label="mine")
    client.collect_garbage()
    labels = {each.id: each.label for each in client.snapshots()}
    assert [labels.get(key, "deleted") for key in (old, used, relabelled, head, orphan)] == [
        "deleted",
        "b",
        "mine",
        None,
        "deleted",
    ]
    assert run(client.sandbox("box"), "cat f") == "mine\n" and client.verify_store().ok
