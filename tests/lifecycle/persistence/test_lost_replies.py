"""A call that must not run twice takes effect, and then its reply is lost."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxd import Client, CommandInterruptedError, ConflictError, ConnectionFailedError, UnavailableError
from tests.support import images
from tests.support.boxes import fails, run
from tests.support.daemon import Daemon, wait_for
from tests.support.proxy import Proxy, engine_proxy


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    """A daemon whose links go through the proxy `engine`."""
    daemon = Daemon(tmp_path_factory.mktemp("proxied"), image=images.busybox())
    daemon.engine = engine_proxy()
    daemon.env |= daemon.engine.env
    with daemon.serving():
        yield daemon
    daemon.engine.down()


@pytest.fixture
def box(proxied):
    """Every test that uses it must lose exactly one reply."""
    lost = proxied.engine.replies_lost
    yield (box := proxied.client.sandbox("a"))
    box.delete()
    assert proxied.engine.replies_lost == lost + 1


def lose_reply(engine, op, **options):
    engine.lose_reply(f'"op":"{op}"'.encode(), **options)


def test_a_recursive_delete_succeeds(proxied, box):
    run(box, "mkdir -p /a/b; touch /a/b/c")
    lose_reply(proxied.engine, "delete_file")
    box.delete_file("/a", recursive=True)
    run(box, "test ! -e /a")


@pytest.mark.slow
def test_a_delete_that_is_still_running_is_joined(proxied, box):
    run(box, "mkdir /a; cd /a; seq 30000 | xargs touch")
    # The guest answers this call while it deletes, so the link is cut before the delete ends.
    lose_reply(proxied.engine, "delete_file")
    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(box.delete_file, "/a", recursive=True)
        while not deleting.done():
            box.stat("/")
        deleting.result()
    run(box, "test ! -e /a")


def test_a_move_succeeds(proxied, box):
    box.write_file("/a", "text")
    lose_reply(proxied.engine, "move")
    assert box.move("/a", "/b").path == "/b"


def test_a_failure_is_reported_as_it_happened(proxied, box):
    run(box, "touch /a /b")
    [container] = proxied.containers(box)
    lose_reply(proxied.engine, "move", then=lambda: container.exec_run(["rm", "/b"]))
    with fails(ConflictError, "file_exists"):
        box.move("/a", "/b")


def test_a_signal_is_sent_once(proxied, box):
    script = "trap 'echo caught' USR1; trap exit USR2; echo up; while :; do read -t 1 line; done"
    command = box.spawn(script, keep_stdin_open=True).id
    wait_for(lambda: box.command(command).stdout)
    lose_reply(proxied.engine, "signal")
    box.signal(command, "SIGUSR1")
    box.signal(command, "SIGUSR2")
    assert box.wait(command).stdout == "up\ncaught\n"


def test_a_service_is_restarted_once(proxied, box):
    box.update(services={"web": {"command": "echo run >> /runs; sleep 600"}})
    wait_for(lambda: box.exec("cat /runs").stdout)
    lose_reply(proxied.engine, "restart_service")
    box.restart_service("web")
    wait_for(lambda: run(box, "pidof sleep; :"))
    assert run(box, "cat /runs") == "run\n" * 2


def test_a_terminal_is_opened_once(proxied, box):
    lose_reply(proxied.engine, "open_terminal")
    assert box.open_terminal("t", command="echo run >> /runs").created
    wait_for(lambda: box.terminals()[0].state == "finished")
    assert run(box, "cat /runs") == "run\n"


def test_closing_a_terminal_succeeds(proxied, box):
    box.open_terminal("t")
    lose_reply(proxied.engine, "close_terminal")
    box.close_terminal("t")
    assert box.terminals() == []


def test_a_call_is_not_repeated_in_the_next_session(proxied, box):
    box.write_file("/a", "text")
    [container] = proxied.containers(box)
    lose_reply(proxied.engine, "move", then=container.kill)
    with fails(CommandInterruptedError, "interrupted", "may have taken effect"):
        box.move("/a", "/b")
    assert box.read_file("/b") == b"text"


@pytest.mark.slow
def test_a_daemon_that_shuts_down_invites_no_retry(new_daemon, engine):
    daemon = new_daemon().start(env=engine.env)
    box = Client(daemon.url, daemon.token, retries=0).sandbox("a")
    snapshot = box.snapshot().id
    box.write_file("/a", "text")
    box.spawn("cat", id="c", keep_stdin_open=True)
    for op, call in (
        ("move", lambda: box.move("/a", "/b")),
        ("write_stdin", lambda: box.write_stdin("c", "x")),
        ("seal", lambda: box.rollback(snapshot)),
    ):
        lose_reply(engine, op, then=daemon.stop)
        with fails(UnavailableError, "not_ready") as caught:
            call()
        assert caught.value.retry_after is None and "may have taken effect" in caught.value.detail
        daemon.process.wait(60)
        daemon.start(env=engine.env)


@pytest.mark.slow
def test_the_client_repeats_neither_a_restart_nor_a_terminals_command(daemon, small):
    small.update(services={"web": {"command": "sleep 600"}})
    proxy = Proxy(socket.AF_INET, ("127.0.0.1", daemon.settings["port"]))
    box = Client(f"http://127.0.0.1:{proxy.port}", daemon.token).sandbox(small.name)
    for marker, call in (
        (b"/restart", lambda: box.restart_service("web")),
        (b"/terminals/", lambda: box.open_terminal(command="true")),
    ):
        proxy.lose_reply(marker)
        with pytest.raises(ConnectionFailedError):
            call()
    proxy.down()
