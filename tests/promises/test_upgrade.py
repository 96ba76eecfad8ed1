"""Today's daemon takes over from the released daemon, whose sandboxes are still running its guest."""

import subprocess
import sys

import httpx2
import pytest

from sandboxd import ConflictError
from sandboxd.guest.protocol.layout import PROGRAM
from tests.promises import released
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, run, wait_until_stopped
from tests.support.daemon import wait_for

SERVICES = {
    "web": {"command": "mkdir -p /www; echo up > /www/index.html; echo hi; exec httpd -f -p 80 -h /www"}
}
BUILD_DEFAULT = """
import sys, docker
from sandboxd.runtimes.docker import images
print(images.ensure_default(docker.from_env(timeout=600).api, sys.argv[1]).name)
"""


def has_released_guest(box):
    return box.exec(f"test -e {PROGRAM}/lib/python*/guest/wire.pyc").exit_code == 0


@pytest.mark.slow
def test_sandboxes_that_version_0_1_started_carry_on(new_daemon, sites, tmp_path):
    daemon = new_daemon(**sites.settings)
    source = released.unpack("0.1-daemon", tmp_path / "released")
    build = [sys.executable, "-c", BUILD_DEFAULT, images.BASE_IMAGE]
    released_default = subprocess.check_output(build, cwd=source, text=True).strip()
    assert released_default != images.default()
    daemon.start(env={"PYTHONPATH": str(source)}, launch=subprocess.Popen)
    old_default = daemon.client.sandbox("old-default", image=released_default)
    run(old_default, "echo kept > note")
    box = daemon.client.sandbox("running", services=SERVICES)
    idle, crashed, kept, evicted = map(daemon.client.sandbox, ("idle", "crashed", "kept", "evicted"))
    for each in (box, idle, crashed, kept, evicted):
        run(each, f"echo {each.name} > /note")
    first, preview = box.snapshot().id, box.expose(80, public=True)
    run(box, "cd /etc; export STATE=kept; echo unsaved >> /note", shell="main")
    job = box.spawn("cat; echo done", keep_stdin_open=True).id
    box.open_terminal("tty", command="sh")
    kept.stop()
    cycle(evicted)
    session, [doomed] = box.info().session, daemon.containers(crashed)
    daemon.stop()
    doomed.kill()
    daemon.start()

    assert has_released_guest(box) and box.info().session == session
    assert run(box, "echo $PWD $STATE", shell="main") == "/etc kept\n"
    box.write_stdin(job, "fed ", close=True)
    assert box.wait(job).stdout == "fed done\n" and job in [each.id for each in box.commands(wake=False)]
    sleeper = box.spawn("sleep 600").id
    box.signal(sleeper, "SIGKILL")
    assert box.wait(sleeper).exit_code == 137

    box.mkdir("/work")
    box.write_file("/work/a", "text")
    assert box.move("/work/a", "/work/b").size == 4 and box.read_file("/work/b") == b"text"
    box.delete_file("/work/b")
    assert list(box.list_files("/work")) == []

    assert [terminal.state for terminal in box.terminals()] == ["running"]
    box.close_terminal("tty")
    assert next(box.service_logs("web")).data == "hi\n"  # the upgrade did not restart it
    box.restart_service("web")
    page = httpx2.get(daemon.url, headers={"host": httpx2.URL(preview.url).netloc.decode()}, trust_env=False)
    assert box.expose(80, public=True).url == preview.url and box.services()[0].ready
    assert page.text == "up\n" and box.stats().running
    box.exec("wget -q -O- http://refused.invalid")
    wait_for(lambda: [each.host for each in box.connections()] == ["refused.invalid"])

    assert box.info().pause_for == 0
    with fails(ConflictError, "guest_outdated"):
        box.pause()
    box.update(env={"NEW": "1"}, memory_mb=512)
    assert run(box, "echo $NEW") == "1\n"
    assert run(box.fork("fork"), "cat /note") == "running\nunsaved\n"
    box.restore(first, "/note")
    assert run(box, "cat /note; echo last >> /note") == "running\n" and box.info().session == session
    box.stop()
    assert run(box, "cat /note") == "running\nlast\n" and not has_released_guest(box)
    assert run(box, "echo $PWD $STATE", shell="main") == "/etc kept\n"
    assert box.command(job).stdout == "fed done\n"

    cycle(old_default)
    assert run(old_default.fork("old-fork"), "cat note") == "kept\n"
    assert old_default.info().image == released_default

    idle.update(idle_timeout=1, pause_for=3600)  # its guest cannot pause
    wait_until_stopped(idle)
    for each in (idle, crashed, kept, evicted):
        assert run(each, "cat /note") == f"{each.name}\n"
    assert end_reasons(idle)[-1] == "idle" and end_reasons(crashed)[-1] == "crashed"
    assert daemon.client.verify_store().ok and "Traceback" not in daemon.log
