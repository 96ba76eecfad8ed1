"""Upgrading sandboxes to a newer image."""

import shutil
import subprocess
import uuid
from itertools import product

import pytest

from sandboxd import ConflictError
from sandboxd.snapshots.upgrade.debian import compare_versions, parse_status
from tests.support import images
from tests.support.boxes import cycle, fails, run
from tests.support.daemon import wait_for

COMMON = """
    mkdir -p /etc /app/dropped /app/deleted /site; cd /app
    for name in patched edited both chmodded touched removed same dropped/a deleted/a; do
        echo old > $name
    done
    printf 'ID=busy\\nVERSION_ID="1.0"\\n' > /etc/os-release
    printf 'root:x:0:0::/:/bin/sh\\n' > /etc/passwd; echo 'root:*:1::::::' > /etc/shadow
    printf 'root:x:0:\\nwheel:x:10:\\n' > /etc/group
    install_demo() {
        rm -rf /site/demo*; mkdir /site/demo /site/demo-$1.dist-info
        echo $1 | tee /site/demo/main /site/demo/only$1
        printf 'demo/main,,\\ndemo/only%s,,\\n' $1 > /site/demo-$1.dist-info/RECORD
    }
    install_demo 1
"""
PATCH = """
    for name in patched both chmodded touched same added deleted/a; do echo new > $name; done
    rm -r removed dropped
    sed -i s/1.0/1.1/ /etc/os-release; install_demo 3
    echo 'service:x:100:100::/:/bin/false' >> /etc/passwd; echo 'service:!:2::::::' >> /etc/shadow
    echo 'service:x:100:' >> /etc/group; sed -i 's/:10:/:10:service/' /etc/group; chown 100:100 added
"""
WORK = """
    for name in edited both dropped/mine mine; do echo user > $name; done; echo new > same
    chmod 600 chmodded; touch touched; rm -r deleted; install_demo 2
    echo 'ann:x:100:100::/:/bin/sh' >> /etc/passwd; echo 'ann:hash:3::::::' >> /etc/shadow
    echo 'ann:x:100:' >> /etc/group; sed -i 's/:10:/:10:ann/' /etc/group; chown 100:100 mine
"""
FILES = "cd /app; grep -r . * /site/demo | sort; ls /site"


def image_with(script, base=None, user=None):
    recipe = f"FROM {base or images.busybox()}\nUSER 0\nCOPY script /script\nRUN sh -e /script && rm /script"
    return images.build(recipe + (f"\nUSER {user}" if user else ""), {"script": script.encode()})


@pytest.fixture
def tag():
    """Points a name of the test's own to an image."""
    name = f"sandboxd-test-moving:{uuid.uuid4().hex}"
    yield lambda image: images.engine().api.tag(image, *name.split(":"), force=True) and name
    images.engine().api.remove_image(name, force=True)


@pytest.mark.invariant
def test_changes_are_laid_over_the_new_image_and_a_rollback_undoes_it(client, tag):
    box = client.sandbox("a", image=tag(image_with(COMMON)), snapshot_interval=None)
    run(box, "cd /app; " + COMMON[COMMON.index("install_demo() {") : COMMON.rindex("install_demo 1")] + WORK)
    before, files = box.info(), run(box, FILES)
    tag(image_with(COMMON + PATCH))
    assert (before.image_outdated, next(client.sandboxes()).image_outdated) == (False, True)

    trial = box.upgrade(dry_run=True)
    assert {conflict.path: conflict.resolution for conflict in trial.conflicts} == {
        **dict.fromkeys(["/app/both", "/app/deleted", "/app/dropped"], "user"),
        **dict.fromkeys(["/site/demo/main", "/site/demo-3.dist-info"], "user"),
        **dict.fromkeys(["/app/chmodded", "/etc/passwd", "/etc/shadow", "/etc/group"], "merged"),
    }
    assert (box.info().session, box.info().image_id) == (before.session, before.image_id)

    result = box.upgrade()
    assert result.conflicts == trial.conflicts and box.info().state == "running"
    assert (box.info().image_id, box.info().image_outdated) == (result.image_id, False)
    for _ in range(2):
        assert run(box, FILES).split() == [
            *("/site/demo/main:2", "/site/demo/only2:2", "added:new", "both:user", "chmodded:new"),
            *("dropped/mine:user", "edited:user", "mine:user", "patched:new", "same:new", "touched:new"),
            *("demo", "demo-2.dist-info"),
        ]
        owners = "cd /app; stat -c '%a %U:%G %u' chmodded mine added; "
        owners += "grep wheel /etc/group; cut -d: -f1,2 /etc/shadow"
        assert run(box, owners).splitlines() == [
            *("600 root:root 0", "644 ann:ann 100", "644 service:service 101", "wheel:x:10:ann,service"),
            *("root:*", "ann:hash", "service:!"),
        ]
        cycle(box)
    assert box.upgrade().replaced_snapshot is None

    again = box.upgrade(image_with(COMMON + PATCH + "echo newer > added"))
    assert run(box, "cat /app/added; stat -c %U /app/added") == "newer\nservice\n"
    assert {conflict.resolution for conflict in again.conflicts} == {"merged"}

    box.rollback(result.replaced_snapshot)
    assert (run(box, FILES), box.info().image_id, box.info().image) == (files, before.image_id, before.image)
    client.collect_garbage()
    assert box.upgrade().conflicts == trial.conflicts and client.verify_store().ok


def test_many_at_once_and_refusals(client, tag):
    old, new = tag(image_with(COMMON)), image_with(COMMON + PATCH)
    running, paused, stopped = (client.sandbox(name, image=old) for name in ("running", "paused", "stopped"))
    for box in (running, paused, stopped):
        box.write_file("/app/mine", box.name)
    paused.pause()
    cycle(stopped)
    unused = client.sandbox("unused", image=old, wake=False)
    client.sandbox("temporary", image=old, persistent=False, wake=False)
    client.sandbox("other", wake=False)

    session = running.info().session
    with fails(ConflictError, "other_release", "is busy 1, and the new image is of no known distribution"):
        running.upgrade(images.busybox())
    assert running.info().session == session
    assert running.upgrade(images.busybox(), force=True, dry_run=True).conflicts

    outcomes = client.upgrade_sandboxes(new, image=old)
    errors = {outcome.name: outcome.error and outcome.error.code for outcome in outcomes}
    assert errors == dict.fromkeys(["paused", "running", "stopped", "unused"]) | {
        "temporary": "not_persistent"
    }
    for box in (running, paused, stopped):
        assert run(box, "cat /app/patched /app/mine") == f"new\n{box.name}"
    assert run(unused, "cat /app/patched") == "new\n"
    assert len(list(client.events(types=["sandbox.upgraded"], sandbox="unused"))) == 1


def test_a_sandbox_of_a_cached_template(client):
    client.build_template("app", "echo template > /app/edited", image=image_with(COMMON))
    wait_for(lambda: client.template("app").cached)
    box = client.sandbox("a", template="app")
    box.upgrade(image_with(COMMON + PATCH))
    assert run(box, "cat /app/edited /app/patched") == "template\nnew\n"


@pytest.mark.skipif(not shutil.which("dpkg"), reason="dpkg is the reference")
def test_versions_are_ordered_as_dpkg_orders_them():
    versions = [
        "1",
        "1.0",
        "1.00-0",
        "1.0~rc1",
        "1.0~~",
        "1.0-1",
        "1.0-1+b1",
        "1.0-1~deb13u1",
        "1.0a",
        "1.0+a",
        "1.10",
        "1.9",
        "1:0.1",
        "2-3-4",
    ]
    pairs = list(product(versions, repeat=2))
    script = "while read a b; do dpkg --compare-versions $a lt $b; echo $?; done"
    text = "".join(f"{left} {right}\n" for left, right in pairs)
    answers = subprocess.run(
        ["sh", "-c", script], input=text, capture_output=True, text=True, check=True
    ).stdout
    assert [compare_versions(*pair) < 0 for pair in pairs] == [code == "0" for code in answers.split()]


DEB = """
    deb() {  # name, version, and more fields
        d=$(mktemp -d); chmod 755 $d; mkdir -p $d/DEBIAN $d/usr/share/$1 $d/etc
        echo $2 | tee $d/usr/share/$1/version $d/usr/share/$1/only$2 $d/etc/$1.conf >/dev/null
        echo /etc/$1.conf > $d/DEBIAN/conffiles; (cd $d; find usr -type f | xargs md5sum > DEBIAN/md5sums)
        printf "Package: $1\\nVersion: $2\\nArchitecture: all\\nMaintainer: T\\nDescription: T\\n$3" \\
            > $d/DEBIAN/control
        dpkg-deb -Znone -b $d $d.deb >/dev/null; dpkg -i $d.deb >/dev/null; rm -r $d $d.deb
    }
"""
# The same for busybox, whose images are far quicker to build.
IMITATION = """
    D=/var/lib/dpkg; mkdir -p $D/info /etc; touch $D/status
    dpkg() {
        shift; for p; do
            rm -rf /usr/share/$p /etc/$p.conf $D/info/$p.*; sed -i "/^Package: $p$/,/^$/d" $D/status
        done
    }
    deb() {
        dpkg -P $1; mkdir -p /usr/share/$1; files="/usr/share/$1/version /usr/share/$1/only$2"
        echo $2 | tee $files /etc/$1.conf >/dev/null; ls $files /etc/$1.conf > $D/info/$1.list
        md5sum $files | sed 's| /| |' > $D/info/$1.md5sums; sum=$(md5sum < /etc/$1.conf | cut -c-32)
        printf "Package: $1\\nStatus: install ok installed\\nVersion: $2\\nArchitecture: all\\n$3" \\
            >> $D/status
        printf "Conffiles:\\n /etc/$1.conf $sum\\n\\n" >> $D/status
    }
"""
CONSISTENT = "set -e; dpkg --audit; apt-get -qq check; pwck -qr; grpck -r"


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_packages_come_whole_from_one_side(client, real):
    functions, base = (DEB, images.default()) if real else (IMITATION, images.busybox())
    old = functions + "for name in plain pinned older newer removed dropped needed; do deb t-$name 1; done\n"
    patch = """
        for name in plain pinned older newer removed private; do deb t-$name 3; done
        dpkg -P t-dropped t-needed
        echo stock > /etc/t-older.new; echo /etc/t-older.new >> /var/lib/dpkg/info/t-older.list
        echo /usr/share/t-removed/version >> /var/lib/dpkg/info/t-plain.list  # a file has moved here
        deb t-added 3; deb t-plugin 3 'Depends: t-pinned (>= 3)\\n'
    """
    work = """
        deb t-mine 2 'Depends: t-pinned (= 1), t-needed\\n'; deb t-older 2; deb t-newer 4; dpkg -P t-removed
        deb t-private 2
        echo edited > /etc/t-older.conf; echo mine > /etc/t-older.new; chmod 600 /etc/t-private.conf
    """
    old_image, new_image = (image_with(script, base) for script in (old, old + patch))
    box = client.sandbox("a", image=old_image, snapshot_interval=None)
    run(box, functions + work)
    assert box.upgrade(new_image).held_back == ["t-needed", "t-pinned"]
    versions = {
        "added": 3,
        "mine": 2,
        "needed": 1,
        "newer": 4,
        "older": 3,
        "pinned": 1,
        "plain": 3,
        "private": 3,
    }
    status = parse_status(box.read_file("/var/lib/dpkg/status").decode())
    assert {p.name[2:]: int(p.version) for p in status.values() if p.name.startswith("t-")} == versions
    files = [f"t-{key}/{file}:{v}" for key, v in versions.items() for file in (f"only{v}", "version")]
    assert run(box, "cd /usr/share; grep -r . t-* | sort").split() == [*files, "t-removed/version:3"]
    assert run(box, "cd /etc; cat t-older.new t-private.conf; stat -c %a t-private.conf") == "mine\n3\n600\n"
    assert box.read_file("/etc/t-older.conf") == b"edited\n"
    if real:
        verified = run(box, f"{CONSISTENT}; dpkg --verify $(dpkg-query -Wf '${{Package}} ' 't-*')")
        assert verified == "??5?????? c /etc/t-older.conf\n"


@pytest.mark.slow
def test_a_real_debian_update(client):
    """The old image lacks Debian's security updates, which needs a mirror that has some for it."""
    downgrade = """
        printf 'Package: *\\nPin: release l=Debian-Security\\nPin-Priority: -1\\n\\n' > /tmp/pins
        printf 'Package: *\\nPin: release l=Debian\\nPin-Priority: 1001\\n' >> /tmp/pins
        apt-get update; apt-get -o Dir::Etc::Preferences=/tmp/pins -y --allow-downgrades dist-upgrade
    """
    old = image_with(downgrade, images.default(), "sandbox")
    new = image_with("apt-get update; apt-get -y dist-upgrade; apt-get install -y dbus", old, "sandbox")
    box = client.sandbox("a", image=old, network={"mode": "none"}, snapshot_interval=None, wake=False)
    debs = image_with(
        "apt-get install -yd --no-install-recommends redis-server tree; mv /var/cache/apt/archives /debs", old
    )
    container = images.engine().containers.create(debs, "true")
    box.write_archive("/tmp", b"".join(container.get_archive("/debs")[0]), user="root")
    container.remove()
    run(box, "dpkg -i /tmp/debs/*.deb && useradd -m ann && echo work > /home/ann/note", user="root")
    query = "dpkg-query -W"
    before = set(run(box, query).splitlines())

    result = box.upgrade(new)
    after = set(run(box, query).splitlines())
    print(before - after, after - before, result)
    assert before - after and {line.split()[0] for line in before} < {line.split()[0] for line in after}
    assert run(box, f"{CONSISTENT}; dpkg --verify | grep -v ^missing || true", user="root") == ""
    owners = "stat -c %U /home/ann /var/lib/redis; stat -c %G /usr/lib/dbus-1.0/dbus-daemon-launch-helper"
    assert run(box, f"{owners}; cat /home/ann/note", user="root") == "ann\nredis\nmessagebus\nwork\n"
    run(box, "redis-server --version && tree --version && dpkg -P tree redis-server", user="root")
