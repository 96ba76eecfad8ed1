import pytest

from sandboxd.lifecycle.pool import Pool
from sandboxd.runtimes import Image
from tests.support import images
from tests.support.boxes import cycle, run
from tests.support.daemon import wait_for
from tests.support.engines import UNENFORCED, needs_limit


def processes(container):
    """`docker top` needs cgroups, which a rootless engine may lack."""
    return len(container.exec_run(["/bin/sh", "-c", "echo /proc/[0-9]*"]).output.split()) - 1


def waiting(daemon, count):
    """The pool's containers, once that many have their guest, its relay and a shell."""

    def ready():
        found = [each for each in daemon.containers() if "-pool-" in each.name and each.status == "running"]
        return len(found) == count and all(processes(each) == 3 for each in found) and found

    return {container.id: container for container in wait_for(ready)}


def test_a_container_is_used_once_and_takes_on_its_sandbox(new_daemon):
    daemon = new_daemon(pool_size=1).start()
    [first] = waiting(daemon, 1)
    box = daemon.client.sandbox("box", memory_mb=100, env={"A": "mine"})
    [container] = daemon.containers(box)
    assert container.id == first
    assert container.attrs["HostConfig"]["Memory"] == (0 if "memory_mb" in UNENFORCED else 100 << 20)
    run(
        box,
        "echo $A > /note; rm /bin/vi /bin/sh; printf '#!/bin/ash\\necho other' > /bin/sh; chmod +x /bin/sh",
    )
    cycle(box)

    [second] = waiting(daemon, 1)
    assert run(box, "a shell of the image would run this") == "other\n"
    assert box.read_file("/note") == b"mine\n" and box.exec(["vi"]).exit_code == 127
    assert daemon.containers(box)[0].id == second != first
    before = box.info().snapshot
    box.write_file("/more", "x")
    changes = daemon.client.snapshot(box.snapshot().id).diff(before)
    assert [change.path for change in changes] == ["/more"]
    assert run(daemon.client.sandbox("other"), "echo $A; ls /note /bin/vi 2>/dev/null; :") == "\n/bin/vi\n"


@pytest.mark.slow
def test_the_pool_follows_use_and_leaves_with_the_daemon(new_daemon):
    daemon = new_daemon(pool_size=1).start()
    [dead] = waiting(daemon, 1).values()
    dead.kill()
    box = daemon.client.sandbox("box", image=images.opinionated())
    run(daemon.client.sandbox("plain"), "true")
    left = wait_for(lambda: dead.id not in (found := waiting(daemon, 2)) and found)
    assert len({container.image.id for container in left.values()}) == 2

    daemon.kill()
    daemon.start()
    wait_for(lambda: not left.keys() & {container.id for container in daemon.containers()})
    assert run(box, "id -un") == "app\n" and box.info().session.origin == "created"
    waiting(daemon, 1)
    daemon.stop()
    assert [container.name for container in daemon.containers() if "-pool-" in container.name] == []


@pytest.mark.slow
@needs_limit("memory_mb")
def test_the_pool_keeps_to_the_operators_caps(new_daemon):
    daemon = new_daemon(pool_size=1, max_memory_mb=100).start()
    [blank] = waiting(daemon, 1).values()
    assert blank.attrs["HostConfig"]["Memory"] == 100 << 20
    assert daemon.containers(daemon.client.sandbox("box"))[0].id == blank.id


@pytest.mark.slow
def test_a_record_that_could_not_be_written_at_creation_is_written_later(new_daemon):
    daemon = new_daemon().start()
    (obstacle := daemon.store / "sandboxes").touch()
    box = daemon.client.sandbox("box")
    assert run(box, "echo usable") == "usable\n"
    wait_for(lambda: "Could not reconcile box" in daemon.log)
    obstacle.unlink()
    wait_for(lambda: daemon.sql("SELECT published FROM sandboxes") == [(1,)])
    assert box.info().id in "".join(key for key, _ in daemon.objects.list("sandboxes"))


def test_other_images_never_push_out_the_default():
    pool = Pool(runtime=None, gateway=None, size=1, daemon_tag="")
    for name in ("default", "a", "b", "c", "d"):
        pool.want(Image(id=name, name=name, architecture="amd64"), always=name == "default")
    assert [image.name for image in pool.lacking()] == ["d", "c", "b", "default"]
