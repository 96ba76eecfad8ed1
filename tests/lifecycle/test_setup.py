import gzip
import lzma
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from sandboxd import Client, ConnectionFailedError, InvalidRequestError, NotFoundError
from tests.support import images, packages
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for
from tests.support.sites import ONLY_SITES


def running(daemon, name):
    return any(info.state == "running" for info in daemon.client.sandboxes(prefix=name))


def test_it_runs_once_however_many_race_and_nobody_gets_in_before(daemon, name):
    settings = {"image": images.busybox(), "on_create": "sleep 1; echo once >> /made"}
    settings["services"] = {"after": {"command": "cat /made >> /seen"}}

    def use(n):
        if n % 2:
            return run(daemon.client.sandbox(name, **settings), "cat /made")
        wait_for(lambda: running(daemon, name))
        return run(daemon.client.sandbox(name, create=False), "cat /made")

    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(use, range(10))) == {"once\n"}
    box = daemon.client.sandbox(name)
    assert wait_for(lambda: box.exec("cat /seen").stdout) == "once\n" and box.services()[0].restarts == 0
    daemon.containers(box)[0].remove(force=True)
    assert run(box, "cat /made") == run(box.fork(f"{name}-fork"), "cat /made") == "once\n"


def test_a_step_that_fails_leaves_nothing(daemon, name):
    def of_sandboxes():
        return {each.name for each in daemon.containers() if each.name.split("-")[1] not in ("image", "pool")}

    before = of_sandboxes()
    command = "echo working; wget -q http://other.example.com; echo broken >&2; exit 3"
    with fails(InvalidRequestError, "setup_failed", "`on_create` did not succeed") as caught:
        daemon.client.sandbox(name, image=images.busybox(), on_create=command, network=ONLY_SITES)
    assert all(
        part in caught.value.detail
        for part in ("code was 3", "working", "broken", "other.example.com was refused")
    )
    assert of_sandboxes() <= before
    box = daemon.client.sandbox(name, image=images.busybox(), on_create="false", wake=False)
    with fails(InvalidRequestError, "setup_failed"):
        box.exec("true")
    with fails(NotFoundError, "sandbox_not_found"):
        box.info()


@pytest.mark.parametrize("when", ["starting", "running"])
def test_a_delete_cuts_it_short(daemon, name, when):
    with ThreadPoolExecutor(1) as pool:
        creation = pool.submit(daemon.client.sandbox, name, image=images.busybox(), on_create="sleep 9999")
        wait_for(
            lambda: running(daemon, name) if when == "running" else list(daemon.client.sandboxes(prefix=name))
        )
        daemon.client.sandbox(name, create=False).delete()
        assert creation.exception().code == "setup_failed"


@pytest.mark.slow
def test_it_is_joined_after_the_daemon_is_killed(new_daemon):
    daemon = new_daemon().start()
    command = "echo began >> /made; until [ -e /go ]; do sleep .1; done; echo ended >> /made"
    with ThreadPoolExecutor(1) as pool, suppress(ConnectionFailedError):
        creation = pool.submit(Client(daemon.url, daemon.token, retries=0).sandbox, "box", on_create=command)
        wait_for(lambda: running(daemon, "box"))
        [container] = daemon.containers(daemon.client.sandbox("box", create=False))
        wait_for(lambda: container.exec_run("cat /made").exit_code == 0)
        daemon.kill()
        creation.result()
    container.exec_run("touch /go")
    assert run(daemon.start().client.sandbox("box", create=False), "cat /made") == "began\nended\n"


@pytest.mark.parametrize("by", ["tag", "commit"])
@pytest.mark.slow
def test_a_revision(daemon, name, sites, by):
    url = sites.repository(f"{name}.git", {"version": "1"}, {"version": "2"}, {"version": "3"})
    revision = "v2" if by == "tag" else sites.git(f"{name}.git", "rev-parse", "v2")
    source = {"url": url, "revision": revision, "depth": 1, "path": "it's $here"}
    box = daemon.client.sandbox(name, source=source, persistent=False)
    assert run(box, "cat version; git rev-list --count HEAD", cwd="it's $here") == "21\n"


@pytest.mark.slow
def test_a_tarball(daemon, name, sites):
    sites.publish("app.tar.gz", packages.tar({"app-1/run": "echo ran"}))
    source = {"url": "http://plain.test/app.tar.gz?a='b'&c=$(d)", "strip_components": 1, "path": "/app"}
    box = daemon.client.sandbox(name, image=images.busybox(), source=source, on_create="sh /app/run > /log")
    cycle(box)
    assert run(box, "cat /log; ls /tmp") == "ran\n"
    with fails(InvalidRequestError, "setup_failed", "404"):
        daemon.client.sandbox(
            f"{name}-2", image=images.busybox(), source={"url": "http://plain.test/none.tgz"}
        )


def test_the_default_image_has_its_programs_and_unpacks_xz(daemon, name, sites):
    sites.publish("app.tar.xz", lzma.compress(gzip.decompress(packages.tar({"run": "echo ran"}))))
    box = daemon.client.sandbox(name, source={"url": "http://plain.test/app.tar.xz"}, persistent=False)
    programs = "ssh sshd nc wget rsync patch xz unzip nano dig uv npm npx"
    script = f"sh run; . /etc/os-release; echo $VERSION_ID; node -v | cut -d. -f1; hash {programs}"
    assert run(box, script).split() == ["ran", "13", "v26"]


@pytest.mark.parametrize(
    "source, cause",
    [
        ({"url": "git@example.com:a/b"}, "http or https"),
        ({"url": "https://me:pw@example.com/a"}, "Give it in `secrets`"),
        ({"url": "https://example.com/a", "revision": "--upload-pack=x"}, "branch, tag or commit"),
        ({"url": "https://example.com/a.tgz", "revision": "main"}, "for the type `git`"),
    ],
)
def test_a_source_that_is_none(daemon, name, source, cause):
    with fails(InvalidRequestError, "invalid_request", cause):
        daemon.client.sandbox(name, source=source, network={"mode": "none"})
