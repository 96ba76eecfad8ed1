"""The network helper: what it may do, and what happens when it fails."""

import pytest

from sandboxd.guest.protocol.layout import HELPER_SOCKET
from tests.support.boxes import python, run
from tests.support.daemon import wait_for
from tests.support.sites import ONLY_SITES


@pytest.fixture
def daemon(new_daemon, sites):
    return new_daemon(**sites.settings).start()


def start(daemon, name):
    """Start a sandbox, and check that it has the network."""
    box = daemon.client.sandbox(name, network=ONLY_SITES, persistent=False)
    assert "/echo/" in run(box, "env -i wget -qO- plain.test/echo/") and "proxy" not in run(box, "env")
    return box


@pytest.mark.slow
def test_it_is_replaced_when_it_dies_or_hangs_and_goes_with_the_daemon(daemon):
    first = start(daemon, "first")
    for number, harm in enumerate((lambda h: h.remove(force=True), lambda h: h.kill("SIGSTOP"))):
        [helper] = daemon.helpers()
        harm(helper)
        assert "/echo/" in run(first, "wget -qO- plain.test/echo/")
        start(daemon, f"after-{number}")
        assert helper not in daemon.helpers()
    assert "not redirected" not in daemon.log
    daemon.stop()
    assert daemon.helpers() == []


def test_a_sandbox_can_make_it_do_nothing_else(daemon):
    box = start(daemon, "first")
    [helper] = daemon.helpers()
    assert helper.attrs["HostConfig"]["NetworkMode"] == "none"
    program = f"""
import os, select, socket
from guest.system import redirect
helper = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
helper.connect({HELPER_SOCKET!r})
ours, theirs = socket.socketpair()
audit = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4)
helper.send(bytes(50000))
for fds in ([theirs.fileno()], [audit.fileno()], [0], os.pipe(), [helper.fileno()] * 200):
    socket.send_fds(helper, [b"x"], fds)
for _ in range(3):  # the helper answers these after the others
    redirect.request_rules(lambda connection: socket.send_fds(helper, [b"."], [connection.fileno()]))
print(select.select([ours, audit], [], [], 0)[0])
"""
    assert python(box, program) == "[]\n"
    assert "Read-only" in box.exec(f"rm {HELPER_SOCKET}").stderr
    assert run(box, "ip rule | grep -c 'lookup 100'") == "2\n"
    start(daemon, "second")
    assert daemon.helpers() == [helper]


@pytest.mark.slow
def test_a_container_that_may_not_use_it_gets_a_helper_of_its_own(daemon):
    """The shared helper is swapped for one without NET_ADMIN, as userns-remap would leave it."""
    start(daemon, "first")
    [helper] = daemon.helpers()
    config, mount = helper.attrs["Config"], helper.attrs["Mounts"][0]
    helper.remove(force=True)
    powerless = helper.client.containers.run(
        config["Image"],
        entrypoint=config["Entrypoint"],
        name=helper.name,
        labels=config["Labels"],
        volumes=[f"{mount['Name']}:{mount['Destination']}"],
        network_mode="none",
        detach=True,
    )
    probe = f"from socket import *; print(socket(AF_UNIX, SOCK_DGRAM).connect_ex({HELPER_SOCKET!r}))"
    wait_for(lambda: python(daemon.client.sandbox("first"), probe) == "0\n")
    start(daemon, "second")
    assert daemon.helpers() == [powerless]
