import pytest

from sandboxd import NotFoundError
from tests.support.boxes import cycle, end_reasons, fails, run, wait_until_stopped
from tests.support.daemon import wait_for

GRACEFUL = (
    "trap 'sleep .3; echo bye; echo saved >> /state; exit' TERM; echo hello $WHO; while :; do sleep .1; done"
)


def log(box, name="app", **options):
    return "".join(event.data for event in box.service_logs(name, **options))


def test_it_stops_gracefully_before_the_snapshot_and_starts_at_each_wake(daemon, small):
    small.update(services={"app": {"command": GRACEFUL, "env": {"WHO": "you"}}})
    wait_for(lambda: log(small) == "hello you\n")
    cycle(small)
    assert daemon.client.snapshot(small.info().snapshot).read_file("/state") == b"saved\n"
    assert small.services()[0].state == "stopped" == small.info().state
    wait_for(lambda: log(small).replace("Terminated\n", "") == "hello you\nbye\nhello you\n")
    assert log(small, offset=6).startswith("you\n") and small.services()[0].state == "running"


@pytest.mark.slow
def test_after_a_crash_it_starts_again_without_what_it_left(small):
    crash = "echo run >> /runs; [ $(wc -l < /runs) = 3 ] && exec sleep 999; sleep 998 & echo oops >&2; exit 7"
    small.update(
        services={
            "app": {"command": crash},
            "once": {"command": "true"},
            "odd": {"command": "true", "user": "ghost"},
        }
    )
    wait_for(
        lambda: [(s.state, s.restarts) for s in small.services()][::2] == [("running", 2), ("exited", 0)]
    )
    assert log(small) == "oops\nsandboxd: The service ended with exit code 7.\n" * 2
    assert "998" not in run(small, "ps") and "no user 'ghost'" in log(small, "odd")


def test_only_what_changes_is_restarted(small):
    def service(name):
        return {"command": f"echo {name} >> /starts; trap '' TERM; exec sleep 999", "stop_timeout": 0.1}

    def starts(count):
        return wait_for(lambda: len(found := small.exec("sort /starts").stdout.split()) == count and found)

    small.update(services={"a": service("a"), "b": service("b"), "c": service("c")})
    starts(3)
    following = small.service_logs("c", follow=True)
    small.update(services={"a": service("a"), "b": service("B")})
    assert starts(4) == ["B", "a", "b", "c"] and run(small, "ps | grep -c 'sleep 99[9]'") == "2\n"
    small.restart_service("a")
    assert starts(5).count("a") == 2
    with fails(NotFoundError, "service_not_found", "It has: a, b"):
        next(following)


def test_its_log_is_bounded_and_followed(small):
    small.update(services={"app": {"command": "seq 300000; until [ -e /go ]; do sleep .1; done; echo end"}})
    wait_for(lambda: log(small).endswith("300000\n"))
    events = small.service_logs("app", follow=True)
    first = next(events)
    assert len(first.data) == 512 << 10 and first.skipped + len(first.data) == first.next_offset == 1988895
    run(small, "touch /go")
    assert next(events).data == "end\n"


def test_services_alone_do_not_keep_it_awake_but_other_work_does(small):
    small.update(services={"app": {"command": "while :; do :; done"}}, cpus=0.3)
    run(small, "sleep 999 & timeout 4 sh -c 'while :; do :; done' && : || touch /done &")
    small.update(idle_timeout=1)
    wait_until_stopped(small)
    assert end_reasons(small) == ["idle"] and small.stat("/done").type == "file"
