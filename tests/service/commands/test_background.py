from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from sandboxd import CommandInterruptedError
from tests.support.boxes import cycle, fails, run, wait_until_stopped
from tests.support.daemon import wait_for


def text(events, kind="stdout"):
    return "".join(event.data for event in events if event.type == kind)


def test_list_wait_and_read_from_any_offset(daemon, small):
    slow = small.spawn("printf 'aé€'; printf err >&2; read line; echo $line; exit 4", keep_stdin_open=True)
    quick = small.spawn(["seq", "100000"])
    assert (small.wait(quick.id).exit_code, small.wait(slow.id, timeout=0.1).state) == (0, "running")
    run(small, "true")
    assert [each.id for each in small.commands(state="running")] == [slow.id]
    assert [each.command for each in small.commands()][:2] == ["true", "seq 100000"]
    page = daemon.http.get(f"sandboxes/{small.name}/commands", params={"limit": 1, "background": True}).json()
    rest = daemon.http.get(f"sandboxes/{small.name}/commands", params={"cursor": page["next_cursor"]}).json()
    assert [item["id"] for item in page["items"] + rest["items"]] == [quick.id, slow.id]

    events = list(small.output(slow.id, stdout_offset=1, stderr_offset=2, follow=False))
    assert (text(events), text(events, "stderr"), events[1].next_offset) == ("é€", "r", 6)
    following = small.output(slow.id, stdout_offset=6, stderr_offset=3)
    small.write_stdin(slow.id, "more\n")
    *events, last = following
    assert (text(events), last.exit_code, last.stdout) == ("more\n", 4, "aé€more\n")

    cut = small.spawn("echo so far; sleep 999")
    wait_for(lambda: small.command(cut.id).stdout)
    cycle(small)
    assert text(small.output(quick.id)).split() == [str(n) for n in range(1, 100001)]
    events = small.output(cut.id)
    assert text([next(events), next(events)]) == "so far\n"
    with fails(CommandInterruptedError, "interrupted"):
        next(events)


def test_a_reader_that_stalls_skips_and_does_not_slow_the_command(small):
    command = small.spawn(
        "read go; head -c 60000000 /dev/zero; echo end", keep_stdin_open=True, max_output=1000
    )
    events = small.output(command.id)
    next(events)
    small.write_stdin(command.id, "\n")
    assert small.wait(command.id).truncated
    pieces = [event for event in events if event.type == "stdout"]
    assert sum(len(each.data) + each.skipped for each in pieces) == 60_000_004 and pieces[-1].data.endswith(
        "end\n"
    )


@pytest.mark.slow
def test_all_of_it_goes_on_across_a_restart_of_the_daemon(new_daemon, sites):
    daemon = new_daemon(**sites.settings).start()
    box = daemon.client.sandbox("box", services={"app": {"command": "echo $$; exec sleep 999"}})
    script = "echo one; until [ -e /go ]; do sleep .1; done; wget -qO- plain.test/echo/two | cut -c11-19"
    command, [container] = box.spawn(script), daemon.containers(box)
    box.open_terminal("main", command="read word; echo got $word")
    events = box.output(command.id)
    assert text([next(events), next(events)]) == "one\n"
    pid = wait_for(lambda: text(box.service_logs("app")))
    with ThreadPoolExecutor(2) as pool:
        rest, waited = pool.submit(list, events), pool.submit(box.wait, command.id)
        daemon.kill()
        container.exec_run("touch /go")  # so it connects while no daemon is there
        daemon.start()
        assert [event.type for event in rest.result()] == ["stdout", "exit"]
        assert waited.result().stdout == "one\n/echo/two\n"
    assert text(box.service_logs("app")) == pid
    with box.attach("main") as terminal:
        terminal.write("it\n")
        assert b"got it" in b"".join(terminal)


def test_callers_that_gave_up_waiting_keep_nothing_awake(daemon, small):
    command, place = small.spawn("sleep 9999"), f"sandboxes/{small.name}"
    with pytest.raises(httpx2.ReadTimeout):
        daemon.http.get(f"{place}/commands/{command.id}/wait", timeout=0.2)
    with pytest.raises(httpx2.ReadTimeout):
        daemon.http.post(f"{place}/exec", json={"command": "sleep 9999", "timeout": None}, timeout=0.2)
    small.update(idle_timeout=0.5, max_unattended=0)
    wait_until_stopped(small)
