"""The wall clock may jump. No test here sets the machine's."""

from datetime import UTC, datetime, timedelta

from cryptography import x509

from sandboxd.guest.protocol.layout import COMMANDS
from sandboxd.network.authority import Authority
from sandboxd.network.keys import Keys
from tests.support.boxes import cycle, run
from tests.support.daemon import wait_for

DAY = 24 * 3600


def test_a_restart_with_the_clock_a_day_back_does_not_put_off_saving(tampered):
    box = tampered.client.sandbox("a", snapshot_interval=2)
    tampered.stop()
    with tampered.clock_moved(-DAY):
        tampered.start()
        run(box, "echo new > /note")
        head = wait_for(lambda: box.info().snapshot, timeout=30)
    assert tampered.client.snapshot(head).read_file("/note") == b"new\n"


def test_a_loss_is_recorded_on_the_session_that_suffered_it(tampered):
    box = tampered.client.sandbox("a")
    first = box.info().session.id
    box.stop()
    with tampered.clock_moved(-DAY):
        second = box.exec("true").session
        with tampered.at("DockerRuntime.start", "wait") as restart:
            (container := tampered.containers(box)[0]).kill()
            restart.wait_until_reached()
            container.remove(force=True)
        run(box, "true")
    reasons = {session.id: session.end_reason for session in box.sessions()}
    assert (reasons[first], reasons[second]) == ("stopped", "lost")


def test_commands_keep_their_order_when_the_journal_is_from_the_future(tampered):
    box = tampered.client.sandbox("a")
    box.exec("true", id="first")
    run(box, f"cd {COMMANDS}; for name in *; do mv $name $((name + {DAY}000000000)); done", id="second")
    cycle(box)
    box.exec("true", id="third")
    cycle(box)
    assert [command.id for command in box.commands()] == ["third", "second", "first"]


def test_the_proxys_authority_is_valid_on_a_clock_that_is_a_month_behind():
    certificate = x509.load_pem_x509_certificate(Authority(Keys("key" * 12)).certificate.encode())
    assert certificate.not_valid_before_utc < datetime.now(UTC) - timedelta(days=31)
