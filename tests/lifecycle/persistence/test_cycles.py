"""What is written is there after a restore."""

import pytest

from sandboxd import InvalidRequestError, ServerError
from tests.support import images
from tests.support.boxes import cycle, end_reasons, fails, python, run, survey, wait_until_stopped


@pytest.mark.parametrize("by", ["stop", "idle"])
def test_appended_lines(small, by):
    for n in range(3):
        run(small, f"echo {n} >> log")
        if by == "idle":
            small.update(idle_timeout=0.5)
            wait_until_stopped(small)
            small.update(idle_timeout=None)
        cycle(small)
    assert run(small, "cat log") == "0\n1\n2\n"
    assert end_reasons(small) == [None, *[{"stop": "stopped"}.get(by, by)] * 3]
    assert [session.origin for session in small.sessions()] == ["restored"] * 3 + ["created"]


@pytest.mark.slow
def test_changes_to_the_images_own_files(box):
    run(
        box,
        "rm -r /etc/apt; mkdir /etc/apt; rm /usr/bin/jq; chmod 600 /etc/issue; echo x >> /etc/motd",
        user="root",
    )
    run(box, "rm -r /var/mail; touch /var/mail; rm /etc/issue.net; mkdir /etc/issue.net", user="root")
    before = survey(box, "/etc/apt", "/etc/default", "/var/mail")
    for _ in range(2):
        cycle(box)
        assert run(
            box, "ls -A /etc/apt; which jq; stat -c %F /var/mail /etc/issue.net; stat -c %a /etc/issue"
        ) == ("regular empty file\ndirectory\n600\n")
        assert run(box, "tail -1 /etc/motd") == "x\n"
    assert survey(box, "/etc/apt", "/etc/default") == before


@pytest.mark.parametrize("cycles", [10, pytest.param(150, marks=pytest.mark.longer)])
@pytest.mark.slow
def test_many_cycles_make_no_chain(daemon, small, cycles):
    for n in range(cycles):
        assert run(small, f"cat file 2>/dev/null; echo {n} > file") == (f"{n - 1}\n" if n else "")
        cycle(small)
    # The head needs no earlier snapshot, so a restore has no more to do than the first had.
    small.update(retention={"all": 0, "hourly": 0, "daily": 0})
    daemon.client.collect_garbage()
    assert len(list(small.snapshots())) == 1
    assert run(small, "cat file") == f"{cycles - 1}\n"


def test_every_kind_of_file(box):
    run(box, r"""
        echo one > a; ln a hard; mkfifo fifo; ln -s /etc/passwd absolute; ln -s nowhere dangling
        python3 -m venv venv; touch $'\xff\xfe' $'new\nline'; mkdir -m 0 closed; touch -d 1960-01-01 old
        touch .sandboxd-upload-mine
        printf x | dd of=holes bs=1 seek=5000000 status=none; truncate -s 9000000 holes
        sudo cp /bin/true setuid; sudo chown 7:8 setuid; sudo chmod 6755 setuid; sudo cp /bin/true capable
        python3 -c 'import os; os.setxattr("a", "user.note", b"\0\xff"); '
        python3 -c 'import socket; socket.socket(1).bind("socket")'
        truncate -s 100G /tmp/huge
    """)  # fmt: skip
    python(
        box,
        "import os; os.setxattr('capable', 'security.capability', bytes.fromhex('0100000220' + '00' * 15))",
    )
    before = survey(box, "/workspace")
    assert "security.capability" in before["/workspace/capable"][4]
    cycle(box)
    assert survey(box, "/workspace") == before
    assert run(box, "stat -c '%s %b' /tmp/huge; venv/bin/pip --version").startswith("107374182400 0\npip ")
    assert next(box.snapshots()).stored_bytes < 20_000_000


def test_an_images_user_environment_and_volume(daemon, name):
    box = daemon.client.sandbox(name, image=images.opinionated())
    assert run(box, "id -un; pwd; echo $FLAVOUR; echo new > /data/new") == "app\n/srv/app\nsalt and pepper\n"
    python(
        box,
        "from os import *; chdir('/data'); [(mkdir(d), chdir(d)) for d in ['d' * 200] * 30]; mknod('end')",
    )
    before, volumes = survey(box, "/data"), set()
    assert max(map(len, before)) > 6000
    for _ in range(2):
        volumes |= {
            m["Name"] for m in daemon.containers(box)[0].attrs["Mounts"] if m["Destination"] == "/data"
        }
        cycle(box)
        assert survey(box, "/data") == before
    box.delete()
    assert len(volumes) == 2 and not volumes & {volume.name for volume in images.engine().volumes.list()}


def test_a_sandbox_with_nothing_left_in_it(small):
    run(small, "echo kept > note; rm -rf /bin /tmp")
    cycle(small)
    assert small.read_file("note") == b"kept\n"
    with fails(InvalidRequestError, "no_shell"):
        small.exec("true")


def test_a_lost_listing_costs_nothing(small):
    run(small, "echo one > a; echo two > b; rm /bin/vi")
    small.stop()
    run(small, "rm -r b /.sandboxd/local; echo three > c")
    cycle(small)
    assert run(small, "cat a c; ls b /bin/vi 2>&1 | wc -l") == "one\nthree\n2\n"


@pytest.mark.slow
def test_a_small_edit_stores_little(daemon, small):
    run(small, "mkdir many; cd many; seq 5000 | xargs touch; head -c 20000000 /dev/urandom > big")
    cycle(small)
    run(small, "echo edit > many/77; cp many/big copy")
    head = daemon.client.snapshot(small.stop().snapshot).info()
    assert head.stored_bytes < 16_000 and head.size_bytes > 40_000_000


@pytest.mark.slow
def test_a_tree_that_is_too_deep_fails_by_name(daemon, name):
    box = daemon.client.sandbox(name, image=images.opinionated())
    dig = "import os; os.chdir('/data'); [(os.mkdir('d'), os.chdir('d')) for _ in range({})]"
    python(box, dig.format(1100))
    with fails(ServerError, "scan_failed", "more than 1000 directories deep"):
        box.stop()
    assert "deep" in box.info().save_error
    box.delete_file("/data/d", recursive=True, user="root")
    python(box, dig.format(990))
    cycle(box)
    assert box.info().save_error is None
    assert run(box, "find /data -name d | wc -l") == "990\n"
