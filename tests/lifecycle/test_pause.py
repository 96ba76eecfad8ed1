"""Pausing: processes outlast idleness, and their sandbox is stopped only for a stated reason."""

import time
from functools import partial

import pytest

from sandboxd import AtCapacityError, NotFoundError, SandboxdError, UnavailableError
from tests.cli.conftest import cli  # noqa: F401
from tests.support import images
from tests.support.boxes import (
    cycle,
    end_reasons,
    fails,
    refusing_writes,
    run,
    wait_until_paused,
    wait_until_stopped,
)
from tests.support.daemon import wait_for
from tests.support.engines import needs_limit

SOON = {"idle_timeout": 0.2, "pause_for": 3600}
SLEEPER = "sleep 9999 >/dev/null 2>&1 & echo $!"


def pause(box):
    info = box.pause()
    assert (info.state, info.paused) == ("running", True)
    return info


def states_inside(daemon, box, name):
    """The states of the processes with a name, read without the daemon."""
    [container] = daemon.containers(box)
    script = f"for p in $(pidof {name}); do cut -d' ' -f3 /proc/$p/stat; done"
    return container.exec_run(["sh", "-c", script]).output.decode().split()


def test_an_idle_sandbox_is_saved_and_frozen_and_any_use_resumes_it(daemon, small):
    pid, session = run(small, f"echo saved > /note; {SLEEPER}").strip(), small.info().session.id
    uses = [partial(run, small, f"kill -0 {pid}"), partial(small.read_file, "/note")]
    for use in (*uses, partial(daemon.client.sandbox, small.name)):
        small.update(**SOON)
        wait_until_paused(small)
        assert states_inside(daemon, small, "sleep") == ["T"]
        small.update(idle_timeout=None, pause_for=3600)
        use()
        assert not small.info().paused and states_inside(daemon, small, "sleep") == ["S"]
    assert daemon.client.snapshot(small.info().snapshot).read_file("/note") == b"saved\n"
    result = small.exec("true")
    assert (result.session, result.notices, end_reasons(small)) == (session, [], [None])


def test_pause_for_is_a_day_unless_idle_timeout_comes_alone(daemon, name):
    def made(suffix, **settings):
        return daemon.client.sandbox(f"{name}-{suffix}", image=images.busybox(), wake=False, **settings)

    box = made("default")
    assert [each.info().pause_for for each in (box, made("old", idle_timeout=300))] == [86400, 0]
    assert made("both", idle_timeout=5, pause_for=7).info().pause_for == 7
    assert box.fork(f"{name}-same").info().pause_for == box.update(labels={"a": "b"}).pause_for == 86400
    assert box.fork(f"{name}-fork", idle_timeout=9).info().pause_for == 0
    assert (
        daemon.http.put(f"sandboxes/{box.name}?wake=false", json={"idle_timeout": 300}).json()[
            "ignored_settings"
        ]
        == []
    )
    assert box.update(idle_timeout=9).pause_for == 0


def test_after_pause_for_it_stops_gracefully(small):
    small.spawn("trap 'echo last words > /note; exit' TERM; touch /ready; sleep 9999 & wait")
    wait_for(lambda: small.exec("test -e /ready").exit_code == 0)
    small.update(idle_timeout=0.2, max_unattended=0, pause_for=3600)
    wait_until_paused(small)
    small.update(pause_for=0.5)
    wait_until_stopped(small)
    assert end_reasons(small) == ["idle"] and small.read_file("/note") == b"last words\n"


@pytest.mark.slow
def test_only_pause_for_itself_shortens_a_pause_that_has_begun(daemon, name, small):
    clock = daemon.client.sandbox(f"{name}-clock", image=images.busybox(), idle_timeout=0.1, pause_for=3)
    small.update(**SOON)
    wait_until_paused(small)
    assert small.update(idle_timeout=None).pause_for == 0
    run(clock, "true")
    wait_until_stopped(clock)
    assert small.info().paused
    small.update(pause_for=0)
    wait_until_stopped(small)


def test_a_requested_pause_cuts_connections_so_that_their_clients_connect_again(small):
    small.update(services={"echo": {"command": "exec nc -ll -p 7 -e cat"}})
    with small.connect(7) as tunnel:
        pause(small)
        with fails(SandboxdError, "connection_reset", "the sandbox was paused"):
            tunnel.read()


def test_reads_snapshots_forks_and_changes_leave_it_paused(daemon, small, cli):  # noqa: F811
    small.update(services={"web": {"command": "echo first; exec sleep 9999"}}, idle_timeout=None)
    job = small.spawn("echo hello; echo data > /note; sleep 9999")
    wait_for(lambda: small.command(job.id).stdout and small.services()[0].ready)
    assert cli.text("pause", small.name) == f"Paused {small.name}.\n"
    assert small.command(job.id, wake=False).state == "running" and small.stats().processes >= 2
    assert [event.data for event in small.service_logs("web", wake=False)] == ["first\n"]
    assert daemon.client.snapshot(small.snapshot().id).read_file("/note") == b"data\n"
    fork = small.fork(f"{small.name}-fork")
    assert fork.exec("cat /note").stdout == "data\n"
    small.update(services={"web": {"command": "echo second; exec sleep 9999"}}, memory_mb=300)
    assert pause(small).paused and set(states_inside(daemon, small, "sleep")) == {"T"}

    assert [info.name for info in daemon.client.sandboxes(prefix=small.name, paused=True)] == [small.name]
    assert len(list(daemon.client.sandboxes(prefix=small.name, state="running"))) == 2
    assert cli.text("ls", "--state", "paused", "--prefix", small.name).splitlines()[1].split()[:2] == [
        small.name,
        "paused",
    ]
    assert ["state", "paused"] in map(str.split, cli.text("show", small.name).splitlines())
    metrics = daemon.http.get(f"{daemon.url}/metrics").text
    figures = dict(line.rsplit(" ", 1) for line in metrics.splitlines())
    assert float(figures["sandboxd_paused_sandboxes"]) >= 1 and float(figures["sandboxd_paused_bytes"]) > 1e6
    wait_for(lambda: "second" in "".join(event.data for event in small.service_logs("web")))


def test_rollback_stop_and_delete(daemon, small):
    first = small.snapshot()
    run(small, f"touch /later; {SLEEPER}")
    pause(small)
    replaced = small.rollback(first.id).replaced_snapshot
    assert daemon.client.snapshot(replaced).read_file("/later") == b"" and small.exec("ls /later").exit_code
    pause(small)
    stopped = small.stop()
    assert (stopped.state, stopped.paused) == ("stopped", False) and small.pause().state == "stopped"
    run(small, "true")
    pause(small)
    [container] = daemon.containers(small)
    small.delete()
    assert container not in daemon.containers()


@pytest.mark.slow
def test_timeouts_do_not_run_out_during_a_pause(small):
    """The command's timeout is far shorter than the pause."""
    job = small.spawn("sleep 9999", timeout=6)
    pause(small)
    paused_at = time.monotonic()
    wait_for(lambda: time.monotonic() > paused_at + 7)
    assert small.command(job.id, wake=False).state == "running"
    result = small.wait(job.id)
    assert result.timed_out and 6 <= result.duration < time.time() - job.started_at.timestamp() - 6


def test_a_service_that_crashed_is_not_started_again_until_the_resume(small):
    small.update(services={"crash": {"command": "exit 1"}})
    wait_for(lambda: small.services()[0].restarts)
    pause(small)
    started = small.services()[0].started_at
    paused_at = time.monotonic()
    wait_for(lambda: time.monotonic() > paused_at + 2)
    assert small.services()[0].started_at == started and small.stats().processes <= 1
    run(small, "true")
    wait_for(lambda: small.services()[0].started_at != started)


def test_a_preview_and_a_peer_each_resume_it_and_a_paused_sandbox_lets_its_peer_sleep(daemon, name, small):
    small.update(services={"web": {"command": "echo up > /tmp/index.html; exec httpd -f -p 80 -h /tmp"}})
    app = daemon.client.sandbox(f"{name}-app", image=images.busybox(), network={"peers": {"db": small.name}})
    host = small.expose(80, public=True).url.split("/")[2]
    for use in (
        lambda: daemon.http.get(daemon.url, headers={"host": host}).text,
        lambda: run(app, "wget -qO- db"),
    ):
        pause(small)
        assert use() == "up\n" and not small.info().paused
    assert end_reasons(small) == [None]

    app.spawn("nc db 80", keep_stdin_open=True)
    wait_for(lambda: len(list(app.connections())) == 2)
    pause(app)
    small.update(**SOON)
    wait_until_paused(small)


@pytest.mark.slow
def test_each_shell_is_told_once_why_processes_ended(daemon, small):
    def notices(shell):
        return small.exec("true", shell=shell).notices

    cycle(small)
    assert notices("a") == []  # no process was ended
    first = small.snapshot()
    for cause, end in (
        ("it was stopped", small.stop),
        ("it was rolled back", lambda: small.rollback(first.id)),
        ("its container crashed", lambda: daemon.containers(small)[0].kill()),
        ("its container was lost", lambda: daemon.containers(small)[0].remove(force=True)),
    ):
        run(small, SLEEPER, shell="a")
        end()
        [notice] = notices("a")
        assert notice.startswith("The sandbox's processes ended at 2") and f"because {cause}." in notice
        assert notices("a") == [] and notices(None) == [notice]
        small.stop()
        assert notices("a") == [] and notices("b") == [notice] and notices("b") == []


def test_the_notice_knows_of_a_later_rollback(small):
    first = small.snapshot()
    run(small, SLEEPER)
    small.stop()
    small.rollback(first.id)
    assert small.exec("true").notices[0].endswith("it was stopped. Its files were rolled back to a snapshot.")


@pytest.mark.slow
def test_at_the_cap_the_longest_idle_is_paused_and_a_resume_needs_room(new_daemon):
    client = new_daemon(max_running=1).start().client
    first = client.sandbox("first")
    pid = run(first, SLEEPER).strip()
    second = client.sandbox("second")
    assert first.info().paused
    assert run(first, f"kill -0 {pid}") == "" and second.info().paused
    first.update(idle_timeout=None)
    with fails(AtCapacityError, "at_capacity"):
        client.sandbox("second", create=False).exec("true")
    assert second.info().paused and end_reasons(first) == end_reasons(second) == [None]


@needs_limit("memory_mb")
@pytest.mark.slow
def test_the_least_recently_used_are_stopped_to_keep_the_budget(new_daemon):
    client = new_daemon(max_paused_mb=300).start().client

    def holding(name, megabytes):
        box = client.sandbox(name)
        run(box, f"head -c {megabytes}m /dev/zero > /dev/shm/held; echo {name} > /note")
        return box

    oldest, older, huge, newest = (
        holding("oldest", 100),
        holding("older", 100),
        holding("huge", 400),
        holding("newest", 100),
    )
    for box in (older, oldest, huge):
        pause(box)
    wait_until_stopped(huge)
    assert oldest.info().paused and older.info().paused
    pause(newest)
    wait_until_stopped(oldest)
    assert older.info().paused and newest.info().paused
    assert end_reasons(oldest) == end_reasons(huge) == ["memory"] and run(oldest, "cat /note") == "oldest\n"


@pytest.mark.slow
def test_all_are_stopped_while_the_machine_is_short_of_memory(new_daemon):
    client = new_daemon(min_free_memory_mb=1 << 30).start().client
    kept, temporary, running = (
        client.sandbox(name, persistent=name != "temporary") for name in ("kept", "temporary", "running")
    )
    for box in (kept, temporary):
        box.pause()
    wait_until_stopped(kept)
    wait_for(lambda: len(list(client.sandboxes())) == 2)
    with fails(NotFoundError, "sandbox_not_found"):
        temporary.info()
    assert end_reasons(kept) == ["memory"] and end_reasons(running) == [None]


@needs_limit("cpus")
@pytest.mark.slow
def test_a_sandbox_that_keeps_using_cpu_is_stopped_and_a_quiet_one_is_not(new_daemon):
    daemon = new_daemon(reconcile_interval=0.5).start()
    quiet, busy = daemon.client.sandbox("quiet"), daemon.client.sandbox("busy", cpus=0.2)
    for box in (quiet, busy):
        box.spawn("while :; do :; done")
        pause(box)
    daemon.containers(busy)[0].exec_run(["kill", "-CONT", "-1"])
    wait_until_stopped(busy)
    assert end_reasons(busy) == ["ran_while_paused"] and quiet.info().paused


@pytest.mark.parametrize("row_says", ["paused", "running"])
def test_it_outlasts_a_killed_daemon_even_in_mid_pause(new_daemon, row_says):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("box")
    pid = run(box, SLEEPER).strip()
    pause(box)
    daemon.kill()
    daemon.sql("UPDATE sandboxes SET state = :state", state=row_says)
    daemon.start()
    wait_for(lambda: states_inside(daemon, box, "sleep") == (["T"] if row_says == "paused" else ["S"]))
    assert box.info().paused == (row_says == "paused")
    assert box.exec(f"kill -0 {pid}").check().notices == [] and end_reasons(box) == [None]


def test_a_paused_container_that_dies_is_saved(daemon, small):
    run(small, SLEEPER)
    pause(small)
    [container] = daemon.containers(small)
    container.exec_run(["sh", "-c", "echo unsaved > /note"])
    container.kill()
    wait_for(lambda: end_reasons(small) == ["recovered", "crashed"])
    assert (
        "its container crashed" in (result := small.exec("cat /note")).notices[0]
        and result.stdout == "unsaved\n"
    )


@pytest.mark.slow
def test_nothing_is_paused_while_it_cannot_be_saved(new_daemon):
    daemon = new_daemon().start()
    box = daemon.client.sandbox("box")
    run(box, f"touch /note; {SLEEPER}")
    with refusing_writes(daemon.store):
        with fails(UnavailableError, "store_unavailable"):
            daemon.client.sandbox("box", create=False).pause()
        assert box.info().save_error and states_inside(daemon, box, "sleep") == ["S"]
    assert pause(box).save_error is None
