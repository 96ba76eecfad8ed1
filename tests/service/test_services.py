import re

import pytest

from sandboxd import InvalidRequestError, NotFoundError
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


@pytest.mark.parametrize(
    "ready", [{"port": 5432}, {"command": "seq 50000; test -e $SOCKET"}], ids=["port", "command"]
)
def test_a_service_starts_when_its_database_is_ready_and_stops_before_it(small, ready):
    database = """
        trap 'echo db stops >> /events; rm $SOCKET; exit' TERM
        until [ -e /go ]; do sleep .05; done
        echo db opens >> /events; touch $SOCKET; httpd -f -p 5432 & wait
    """
    worker = "trap 'sleep .3; echo last write >> /events; exit' TERM; echo work >> /events; sleep 999 & wait"
    services = {"worker": {"command": worker, "after": ["db"]}}
    small.update(services=services | {"db": {"command": database, "env": {"SOCKET": "/up"}, "ready": ready}})

    def states():
        return [(service.state, service.ready) for service in small.services()]

    wait_for(lambda: "waits until db is ready" in log(small, "worker") and states()[0][0] == "running")
    assert states() == [("running", False), ("starting", False)]
    run(small, "touch /go")
    wait_for(lambda: "work" in small.exec("cat /events").stdout)
    assert states() == [("running", True)] * 2
    small.stop()
    assert states() == [("stopped", False)] * 2
    wait_for(lambda: run(small, "grep -c work /events") == "2\n")
    assert run(small, "cat /events").splitlines() == [
        *("db opens", "work", "last write", "db stops"),
        *("db opens", "work"),
    ]


def test_a_crash_makes_it_not_ready_and_a_hanging_check_ends_with_it(small):
    check = {"command": "[ -e /ok ] || exec sleep 998"}
    run(small, "touch /ok")
    small.update(services={"app": {"command": "exec sleep 999", "ready": check}})
    wait_for(lambda: small.services()[0].ready)
    run(small, "rm /ok; killall sleep")
    wait_for(lambda: "sleep 998" in run(small, "ps"))
    assert [(service.ready, service.restarts) for service in small.services()] == [(False, 1)]
    small.update(services={})
    assert "sleep" not in run(small, "ps")


@pytest.mark.parametrize(
    ("services", "problem"),
    [
        ({"a": {"after": ["b"]}}, "'a' comes `after` 'b', and there would be no such service"),
        ({"a": {"after": ["a"]}}, "`after` has a cycle: a, a"),
        ({"a": {"after": ["b"]}, "b": {"after": ["a"]}}, "`after` has a cycle"),
        ({"a": {"after": ["b"], "stop_timeout": 60}, "b": {"stop_timeout": 31}}, "90 s, and not 91"),
        ({"a": {"ready": {}}}, "either `port` or `command`"),
        ({"a": {"ready": {"port": 1, "command": "true"}}}, "either `port` or `command`"),
    ],
)
def test_bad_order_or_readiness(daemon, name, services, problem):
    services = {key: {"command": "true", **service} for key, service in services.items()}
    with fails(InvalidRequestError, "invalid_request", problem):
        daemon.client.sandbox(name, services=services, wake=False)


def test_a_pid_file_from_another_session_does_not_lock_a_service_out(small):
    locking = "kill -0 $(cat /pid) 2>/dev/null && exit 1; echo $$ | tee /pid; exec sleep 999"
    small.update(services={"app": {"command": locking}})
    for count in (1, 2, 3):  # no command runs, so the guest's spare shell is there to be taken
        pids = wait_for(
            lambda count=count: len(found := re.findall(r"(?m)^\d+$", log(small))) == count and found
        )
        small.stop()
    assert min(map(int, pids)) > 128 and len(set(pids)) > 1


def test_a_readiness_command_that_does_not_exist_is_reported(small):
    small.update(services={"db": {"command": "sleep 999", "ready": {"command": "pg_isredy"}}})
    wait_for(
        lambda: "check ended with exit code 127" in "".join(each.data for each in small.service_logs("db"))
    )
