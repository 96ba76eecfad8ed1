"""What a sandbox is on every runtime. Both `make test` and `make test-cluster` run this folder."""

import os
import uuid

import httpx2
import pytest

from sandboxd import NotFoundError
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, run, survey, wait_until_stopped
from tests.support.daemon import Daemon, wait_for
from tests.support.engines import needs_limit
from tests.support.sites import ONLY_SITES


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, sites, cluster):
    settings = {"image": images.busybox(), "pool_size": 1, **sites.settings}
    daemon = Daemon(tmp_path_factory.mktemp("daemon"), cluster, **settings)
    with daemon.serving():
        yield daemon


def test_files_come_back_and_can_be_rolled_back_and_forked(box):
    data = os.urandom(20 << 20)
    box.write_file("/work/big", data)
    run(box, "cd /work; ln big twin; mkfifo pipe; chown 7:8 pipe; ln -s nowhere link; rm /bin/vi")
    before, first = survey(box, "/work", "/bin"), box.snapshot()
    cycle(box)
    assert survey(box, "/work", "/bin") == before and box.read_file("/work/twin") == data
    run(box, "rm -r /work")
    assert box.fork(f"{box.name}-fork").exec("ls /work").exit_code
    box.rollback(first.id)
    assert survey(box, "/work", "/bin") == before
    assert end_reasons(box) == [None, "rollback", "stopped"]


@pytest.mark.many_pods
def test_a_command_outlives_its_link_and_the_daemon(daemon, box):
    assert run(box, "echo once >> /count; kill -9 -1; cat /count", id="a") == "once\n"
    waiting = box.spawn("until [ -e /go ]; do sleep 0.1; done; echo done")
    daemon.kill()
    box = daemon.start().client.sandbox(box.name)
    box.write_file("/go", "")
    assert box.wait(waiting.id).stdout == "done\n" and end_reasons(box) == [None]


def test_only_the_proxy_and_previews_lead_out_and_in(daemon, name, sites):
    sites.publish(page := uuid.uuid4().hex, "outside")
    box = daemon.client.sandbox(
        name, network=ONLY_SITES, services={"web": {"command": "httpd -f -p 80 -h /tmp"}}
    )
    assert (
        run(box, "ip -o link | grep UP | cut -d: -f2; ip route; ls /var/run/secrets 2>/dev/null; :")
        == " lo\n"
    )
    assert box.exec("ip link set eth0 up || ip link set lo down", user="root").exit_code
    assert "KUBERNETES" not in run(box, "env")
    run(box, f"env -i wget -qO /tmp/index.html http://plain.test/{page}")
    host = httpx2.URL(box.expose(80, public=True).url).netloc.decode()
    assert httpx2.get(daemon.url, headers={"host": host}, trust_env=False, timeout=60).text == "outside"


@pytest.mark.many_pods
@needs_limit("memory_mb")
def test_memory_is_limited_and_the_limit_can_be_raised(daemon, name):
    box, hog = daemon.client.sandbox(name, memory_mb=100), "dd if=/dev/zero of=/dev/null bs=150M count=1"
    assert box.exec(hog).out_of_memory
    box.update(memory_mb=400)
    wait_for(lambda: box.exec(hog).exit_code == 0)
    assert end_reasons(box) == [None]


@pytest.mark.many_pods
def test_an_image_keeps_its_user_directory_environment_and_volume(daemon, name, cluster):
    image = cluster.load(images.opinionated()) if cluster else images.opinionated()
    box = daemon.client.sandbox(name, image=image)
    run(box, "echo more >> /data/seed")
    cycle(box)
    assert (
        run(box, "id -un; pwd; echo $FLAVOUR; cat /data/seed")
        == "app\n/srv/app\nsalt and pepper\nseed\nmore\n"
    )


@pytest.mark.many_pods
def test_an_idle_sandbox_stops_and_one_that_is_not_persistent_goes(daemon, name):
    box = daemon.client.sandbox(name)
    passing = daemon.client.sandbox(f"{name}-passing", persistent=False)
    box.write_file("/note", "kept")
    box.update(idle_timeout=1)
    passing.stop()
    wait_until_stopped(box)
    assert end_reasons(box) == ["idle"] and box.read_file("/note") == b"kept"
    with fails(NotFoundError, "sandbox_not_found"):
        passing.info()


def test_shared_memory_and_chroot(box):
    assert run(box, "head -c 200000000 /dev/zero > /dev/shm/big; wc -c < /dev/shm/big") == "200000000\n"
    assert run(box, "mkdir /jail; cp /bin/busybox /jail; chroot /jail /busybox ls /") == "busybox\n"


def test_a_template_gives_its_files_and_settings(daemon, box, name):
    box.write_file("note", "prepared")
    daemon.client.put_template(name, sandbox=box.name, env={"A": "1"})
    box.delete()
    copy = daemon.client.sandbox(f"{name}-copy", template=name)
    daemon.client.delete_template(name)
    assert run(copy, "cat note; echo $A") == "prepared1\n"
